//! Asking Azure what our identity may do, without trying it.

use serde_json::Value;

use super::arm::Arm;
use super::budget::{Call, Charge};
use super::set_model::texts;
use crate::backend::Urgency;
use crate::domain::fault::Fault;

/// Those of the `needed` actions that no role grants on the resource.
pub async fn missing(arm: &Arm, resource: &[&str], mut needed: Vec<String>) -> Result<Vec<String>, Fault> {
    let url = arm.url(&[resource, &["providers", "Microsoft.Authorization", "permissions"]].concat(), "2022-04-01");
    let charge = Charge::new(Call::Permissions, "", Urgency::Background);
    let roles =
        arm.list(url, &charge, |role: Value| Some((texts(&role["actions"]), texts(&role["notActions"])))).await?;
    needed.retain(|action| {
        let covers = |patterns: &[String]| {
            patterns.iter().any(|pattern| matches(&pattern.to_lowercase(), &action.to_lowercase()))
        };
        !roles.iter().any(|(granted, withheld)| covers(granted) && !covers(withheld))
    });
    Ok(needed)
}

/// A `*` stands for any text.
fn matches(pattern: &str, action: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = action.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts
        .try_fold(rest, |rest, part| rest.split_once(part).map(|(_, after)| after))
        .is_some_and(|rest| rest.ends_with(last))
}
