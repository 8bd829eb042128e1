//! Faults that meet: cases that the model test found.

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_failed_vm_is_not_both_revived_and_replaced() {
    let world = World::new([Set::uniform("pool", 1)]).await;
    world.cloud().failures.push(Failure::growth("pool", "RetryableError", Leaves::FailedVms));
    world.cloud().rules.push(Rule { times: 3, ..Rule::once(&[Call::Delete], Effect::refuse(409, "Conflict")) });
    world.increase("pool", 1).await.unwrap();
    while world.count(Call::Delete) == 0 {
        sleep(1).await;
    }
    world.cloud().quirks.heals = true;
    world.run(20).await;
    assert_eq!((world.fired(), world.size("pool"), world.target("pool").await), (4, (2, 2), 2));
}

#[tokio::test(start_paused = true)]
async fn a_delete_does_not_make_a_lost_write_look_applied() {
    let world = World::new([Set::uniform("pool", 3)]).await;
    world.cloud().rules.push(Rule::once(&[Call::Resize], Effect::LoseRequest));
    world.cloud().failures.push(Failure::once("pool", Call::Delete, "RetryableError"));
    world.increase("pool", 2).await.unwrap();
    sleep(1).await;
    world.delete("pool", &[world.node("pool", 0), world.node("pool", 1)]).await.unwrap();
    world.run(20).await;
    assert_eq!((world.fired(), world.size("pool"), world.target("pool").await), (2, (3, 3), 3));
}

#[tokio::test(start_paused = true)]
async fn vms_that_vanish_as_others_arrive_are_not_asked_for_twice() {
    let world = World::new([Set::uniform("pool", 0)]).await;

    world.cloud().failures.push(Failure::growth("pool", "InternalExecutionError", Leaves::Vanishing));
    world.cloud().boot_time = secs(30);
    world.increase("pool", 3).await.unwrap();
    sleep(7).await;
    world.tick().await;
    // The first three vanish while this write is on its way, so Azure makes all seven.
    world.cloud().rules.push(Rule::once(&[Call::Resize], Effect::Slow(secs(8))));
    world.increase("pool", 4).await.unwrap();
    world.run(20).await;
    assert_eq!(world.fired(), 2);
    assert_eq!((world.size("pool"), world.target("pool").await), ((7, 7), 7));
}
