//! The main job, on an Azure that behaves. A number in a name is that of an upstream report.

use futures::future::join_all;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn evictions_lower_the_target_and_growth_starts_from_there_7373() {
    for quiet_etag in [false, true] {
        let world = World::new([Set::uniform("spot", 9).spot(Eviction::Delete)]).await;
        world.cloud().quirks.quiet_etag = quiet_etag;
        // Long enough for the fleet to go quiet.
        world.run(31).await;
        world.cloud().evict("spot", "2");
        world.cloud().evict("spot", "5");
        world.run(2).await;
        assert_eq!(world.target("spot").await, 7);
        world.increase("spot", 1).await.unwrap();
        world.run(2).await;
        assert_eq!(world.resizes(), [8]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_eviction_shows_even_while_its_node_lingers() {
    let world = World::new([Set::uniform("spot", 3).spot(Eviction::Delete)]).await;
    world.run(31).await;
    let nodes = world.nodes.list();
    world.cloud().evict("spot", "0");
    for _ in 0..5 {
        sleep(10).await;
        world.refresh().await.unwrap();
        join_all(nodes.iter().map(|node| world.group_of(node))).await;
    }
    assert_eq!(world.target("spot").await, 2);
    assert_eq!(world.group_of(&nodes[0]).await, "");
    world.delete("spot", &nodes[..1]).await.unwrap();
    world.run(1).await;
    assert_eq!((world.target("spot").await, world.writes().len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn instances_are_spelled_as_their_nodes_7373_1711() {
    let spellings: [fn(&Vm) -> Option<String>; 4] = [
        |vm| Some(format!("aks://{}", vm.id)),
        |vm| Some(vm.provider_id()),
        |vm| Some(vm.provider_id().to_lowercase()),
        |vm| Some(format!("azure://{}", vm.id)),
    ];
    for (spelling, kind) in spellings.into_iter().flat_map(|spelling| KINDS.map(|kind| (spelling, kind))) {
        let set = set_of(kind, "pool", 1);
        let world = World::start(&Sim::new([set.clone()]), &[], &[]).await;
        world.refresh().await.unwrap();
        let vm = &world.vms(&set.name)[0];
        assert_eq!(world.instances(&set.name).await[0].id, vm.provider_id());
        let node = ExternalGrpcNode { provider_id: spelling(vm).unwrap(), ..real(vm) };
        assert_eq!(world.group_of(&node).await, set.name);
        // A fake node teaches nothing.
        assert_eq!(world.group_of(&fake(&vm.provider_id().to_uppercase())).await, set.name);
        assert_eq!(world.instances(&set.name).await[0].id, node.provider_id);
    }
}

#[tokio::test(start_paused = true)]
async fn a_decrease_from_a_stale_size_removes_nothing_2538() {
    let world = World::new([Set::uniform("pool", 8)]).await;
    world.cloud().evict("pool", "3");
    world.decrease("pool", -1).await.unwrap();
    assert_eq!(world.target("pool").await, 7);
    world.decrease("pool", -5).await.unwrap();
    world.run(20).await;
    assert_eq!((world.target("pool").await, world.size("pool"), world.writes().len()), (7, (7, 7), 0));
}

#[tokio::test(start_paused = true)]
async fn exactly_the_named_flexible_vm_goes_6454() {
    let world = World::new([Set::new(Kind::Flexible, "flex", 3), Set::new(Kind::Flexible, "flex2", 1)]).await;
    let before = world.hosts("flex");
    world.delete("flex", &[world.node("flex", 1)]).await.unwrap();
    assert_eq!(world.target("flex").await, 2);
    world.run(2).await;
    assert_eq!(world.hosts("flex"), [before[0].clone(), before[2].clone()]);
    assert_eq!((world.target("flex").await, world.target("flex2").await), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn growth_straight_after_an_outside_resize_loses_no_vm_7432() {
    let world = World::new([Set::uniform("pool", 3)]).await;
    assert!(world.cloud().resize("pool", 10));
    world.increase("pool", 1).await.unwrap();
    world.run(3).await;
    assert_eq!((world.resizes(), world.size("pool"), world.target("pool").await), (vec![11], (11, 11), 11));
}

#[tokio::test(start_paused = true)]
async fn a_resize_between_our_read_and_our_write_is_not_overwritten() {
    let world = World::new([Set::uniform("pool", 3)]).await;
    world.cloud().rules.push(Rule::once(&[Call::Resize], Effect::Slow(secs(4))));
    world.increase("pool", 1).await.unwrap();
    sleep(1).await;
    assert!(world.cloud().resize("pool", 10));
    world.run(3).await;
    assert_eq!(world.writes()[0].status, 412);
    assert_eq!((world.resizes(), world.size("pool")), (vec![4, 11], (11, 11)));
}

#[tokio::test(start_paused = true)]
async fn only_capacity_is_written_2958() {
    let world = World::new([Set::uniform("pool", 1)]).await;
    world.cloud().edit("pool", |set| (set.size, set.etag) = ("Standard_D8s_v5".into(), 7));
    world.increase("pool", 1).await.unwrap();
    sleep(1).await;
    let write = world.writes().remove(0);
    assert_eq!(serde_json::from_slice::<Value>(&write.body).unwrap(), json!({"sku": {"capacity": 2}}));
    assert_eq!(write.if_match.as_deref(), Some("\"7\""));
}

#[tokio::test(start_paused = true)]
async fn foreign_and_malformed_nodes_have_no_group_4138() {
    let world = World::new([Set::uniform("pool", 1)]).await;
    let ours = world.node("pool", 0).provider_id;
    let long = "azure:///é".repeat(5000);
    for id in [
        "k3s://a",
        "aws:///eu-west-1a/i-0",
        "",
        "azure://",
        "azure:///_",
        "://",
        "azscale://placeholder/",
        &long,
        &ours.replace("/pool/", "/other/"),
    ] {
        let node = ExternalGrpcNode { provider_id: id.into(), name: "a".into(), ..Default::default() };
        assert_eq!((world.group_of(&node).await, world.group_of(&fake(id)).await), (String::new(), String::new()));
    }
    let reply = world.client().node_group_for_node(NodeGroupForNodeRequest { node: None }).await.unwrap();
    assert_eq!(reply.into_inner().node_group.unwrap().id, "");
}

#[tokio::test(start_paused = true)]
async fn ten_deletes_at_once_go_in_few_calls_3284() {
    let world = World::new([Set::uniform("pool", 12)]).await;
    world.cloud().quirks.refuses_overlap = true;
    let delete = async |at: usize| {
        let node = world.node("pool", at);
        tokio::time::sleep(std::time::Duration::from_millis(100 * at as u64)).await;
        world.delete("pool", &[node]).await.unwrap();
    };
    join_all((0..10).map(delete)).await;
    assert_eq!(world.target("pool").await, 2);
    world.run(3).await;
    assert_eq!((world.hosts("pool"), world.size("pool")), (vec!["pool00000a".into(), "pool00000b".into()], (2, 2)));
    assert_eq!(world.count(Call::Delete), 2);
}

#[tokio::test(start_paused = true)]
async fn a_delete_of_a_wild_empty_or_foreign_id_is_refused_with_no_call() {
    let world = World::new([Set::uniform("pool", 2), Set::uniform("other", 1)]).await;
    let (good, calls) = (world.node("pool", 0), world.calls());
    let with_id = |id: &str| format!("{}{id}", good.provider_id.strip_suffix('0').unwrap());
    for id in [with_id("*"), with_id(""), with_id("0/../1"), String::new(), world.node("other", 0).provider_id] {
        let bad = ExternalGrpcNode { provider_id: id, name: "stranger".into(), ..Default::default() };
        assert_refused(world.delete("pool", &[good.clone(), bad]).await, Code::InvalidArgument, "not a member of pool");
    }
    world.delete("pool", &[]).await.unwrap();
    sleep(60).await;
    assert_eq!((world.calls(), world.target("pool").await), (calls, 2));
}

#[tokio::test(start_paused = true)]
async fn a_group_with_no_overrides_has_no_options_5935() {
    let world = World::new([Set::uniform("pool", 0)]).await;
    assert_eq!(world.options("pool", Default::default()).await, None);
}

#[tokio::test(start_paused = true)]
async fn bad_requests_get_their_status_and_write_nothing() {
    let world = World::with([Set::uniform("pool", 2)], &["--nodes=2:4:pool"]).await;
    assert_refused(world.increase("nope", 1).await, Code::NotFound, "no group \"nope\"");
    assert_refused(world.try_target("").await, Code::NotFound, "no group");
    for delta in [0, -1, i32::MIN] {
        assert_refused(world.increase("pool", delta).await, Code::InvalidArgument, "positive");
    }
    for delta in [0, 1] {
        assert_refused(world.decrease("pool", delta).await, Code::InvalidArgument, "negative");
    }
    for delta in [3, i32::MAX] {
        assert_refused(world.increase("pool", delta).await, Code::OutOfRange, "maximum of 4");
    }
    assert_refused(world.delete("pool", &[world.node("pool", 0)]).await, Code::FailedPrecondition, "minimum of 2");
    world.decrease("pool", i32::MIN).await.unwrap();
    world.client().cleanup(CleanupRequest {}).await.unwrap();
    world.run(3).await;
    assert_eq!((world.target("pool").await, world.writes().len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn groups_come_from_flags_and_tags_and_change_only_at_refresh() {
    let tagged = |name: &str| Set::uniform(name, 1).tag("Scale", "yes");
    let sets = [
        tagged("a").tag("Min", "1").tag("MAX", "7"),
        tagged("bad").tag("min", "x"),
        tagged("named"),
        Set::uniform("c", 1),
    ];
    let world = World::with(sets, &["--nodes=0:3:NAMED", "--node-group-auto-discovery=label:scale=yes"]).await;
    assert_eq!(world.ids().await, ["a", "NAMED"]);
    assert_eq!((world.bounds("a").await, world.bounds("NAMED").await), ((1, 7), (0, 3)));
    assert_has(world.status().await["left_out"]["bad"].as_str().unwrap(), "its tag min is \"x\"");
    assert_eq!(world.group_of(&world.node("c", 0)).await, "");

    let node = world.node("a", 0);
    world.cloud().add(tagged("new").tag("min", "0").tag("max", "2"));
    world.cloud().edit("a", |set| set.tags.clear());
    sleep(10).await;
    assert_eq!(world.ids().await, ["a", "NAMED"]);
    world.tick().await;
    assert_eq!((world.ids().await, world.group_of(&node).await), (vec!["NAMED".into(), "new".into()], String::new()));
    assert!(!world.metrics().await.contains("group=\"a\""));
}

#[tokio::test(start_paused = true)]
async fn callers_share_reads_and_a_server_that_nobody_calls_is_silent() {
    let sim = Sim::new([Set::uniform("pool", 5)]);
    sim.cloud().page_size = 2;
    let world = World::start(&sim, &[], &[]).await;
    for result in join_all((0..20).map(|_| world.refresh())).await {
        result.unwrap();
    }
    assert_eq!(world.target("pool").await, 5);
    let count = |call| sim.cloud().count(call);
    assert_eq!((count(Call::Token), count(Call::ListSets), count(Call::ListSetVms)), (1, 1, 3));
    let calls = sim.cloud().log.len();
    sleep(86_400).await;
    assert_eq!(sim.cloud().log.len(), calls);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_ahead_of_our_cache_has_its_set_read() {
    let world = World::new([Set::uniform("pool", 1)]).await;
    world.cloud().resize("pool", 2);
    sleep(20).await;
    let node = ExternalGrpcNode { provider_id: format!("aks://{}", world.vms("pool")[1].id), ..world.node("pool", 1) };
    assert_eq!(world.group_of(&node).await, "pool");
    sleep(1).await;
    assert_eq!(world.instances("pool").await[1].id, node.provider_id);

    // A Node that has outlived its VM is not worth a read in each loop.
    let leftover = ExternalGrpcNode { provider_id: format!("{}99", node.provider_id), name: "old".into(), ..node };
    let before = world.count(Call::ListSetVms);
    for _ in 0..100 {
        world.run(1).await;
        world.group_of(&leftover).await;
    }
    assert!(world.count(Call::ListSetVms) - before <= 12);
    assert_eq!(world.group_of(&leftover).await, "");
}
