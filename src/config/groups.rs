//! `--nodes` and `--node-group-auto-discovery`.

use super::ConfigError;
use crate::domain::id::is_plain_name;
use crate::domain::selection::{Discovery, Selection};
use crate::domain::settings::Spec;

pub fn selection(nodes: &[String], discovery: &[String]) -> Result<Selection, ConfigError> {
    let mut selection = Selection::default();
    for text in nodes {
        let spec = spec(text.trim()).map_err(|why| format!("--nodes={text}: {why}"))?;
        if let Some(other) = selection.explicit.insert(spec.id.to_lowercase(), spec) {
            Err(format!("--nodes={text}: {} is named twice; keep one", other.id))?;
        }
    }
    for text in discovery {
        let all = selection.discovery.get_or_insert_default();
        add_discovery(all, text.trim()).map_err(|why| format!("--node-group-auto-discovery={text}: {why}"))?;
    }
    if selection == Selection::default() {
        Err("no groups are named; pass --nodes=min:max:name or --node-group-auto-discovery=label:key=value".to_owned())?;
    }
    Ok(selection)
}

fn bound(name: &str, text: &str) -> Result<u32, String> {
    text.trim().parse().map_err(|_| format!("{name} is {text:?}; use a whole number, 0 or more"))
}

fn in_order(min: u32, max: u32) -> Result<(), String> {
    if min > max { Err(format!("min {min} is above max {max}; lower min or raise max")) } else { Ok(()) }
}

fn spec(text: &str) -> Result<Spec, String> {
    let (min, max, policy, name) = match *text.split(':').collect::<Vec<_>>() {
        [min, max, name] => (min, max, "Delete", name),
        [min, max, policy, name] => (min, max, policy, name),
        [_, _, _, _, _, ..] => {
            return Err("labels and taints are not read from the flag; put them in node-template tags".into());
        }
        _ => return Err("write it as min:max:name, such as 0:10:workers".into()),
    };
    let (min, max) = (bound("min", min)?, bound("max", max)?);
    in_order(min, max)?;
    let deallocate = policy.eq_ignore_ascii_case("Deallocate");
    if !deallocate && !policy.eq_ignore_ascii_case("Delete") {
        return Err(format!("{policy:?} is no scale-down policy; write min:max:name or min:max:Deallocate:name"));
    }
    if !name.splitn(2, '/').all(is_plain_name) {
        return Err(format!("{name:?} is not a name; give a scale set's, an agent pool's, or pool/size"));
    }
    Ok(Spec { id: name.to_owned(), min, max, deallocate })
}

fn add_discovery(all: &mut Discovery, text: &str) -> Result<(), String> {
    let pairs = text.strip_prefix("label:").ok_or("write it as label:key=value,key=value")?;
    let tags_before = all.tags.len();
    for pair in pairs.split(',') {
        let split = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
        let (key, value) = split
            .filter(|(key, value)| !key.is_empty() && !value.is_empty())
            .ok_or_else(|| format!("write {pair:?} as key=value"))?;
        match key.to_lowercase().as_str() {
            "min" => all.min = all.min.max(Some(bound("min", value)?)),
            "max" => all.max = Some(bound("max", value)?.min(all.max.unwrap_or(u32::MAX))),
            _ => all.tags.push((key.to_owned(), value.to_owned())),
        }
    }
    if all.tags.len() == tags_before {
        return Err("it names no tag, and would take every group; add key=value".into());
    }
    all.min.zip(all.max).map_or(Ok(()), |(min, max)| in_order(min, max))
}
