//! The `node-template` tags. A malformed one is reported by name and spoils nothing else.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Resources;
use super::labels::{is_valid_key, is_valid_value};
use super::reserve::Reserved;
use crate::domain::model::Tags;
use crate::domain::units::{parse_bool, parse_duration, parse_quantity};

const PREFIX: &str = "k8s.io_cluster-autoscaler_node-template_";
const RESERVED_TAG: &str = "azscale-reserved";
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: &'static str,
}

impl Taint {
    /// Reads `key=value:Effect` or `key:Effect`.
    pub fn from_spec(text: &str) -> Option<Self> {
        let (pair, effect) = text.rsplit_once(':')?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let effect = EFFECTS.into_iter().find(|known| known.eq_ignore_ascii_case(effect.trim()))?;
        (is_valid_key(key) && is_valid_value(value)).then(|| Self { key: key.into(), value: value.into(), effect })
    }
}

/// The autoscaler's options that a group overrides.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    pub utilization_threshold: Option<f64>,
    pub gpu_utilization_threshold: Option<f64>,
    pub unneeded_time: Option<Duration>,
    pub unready_time: Option<Duration>,
    pub max_provision_time: Option<Duration>,
    pub ignore_daemon_sets: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub resources: Resources,
    pub options: Options,
    pub reserved: Reserved,
    pub problems: Vec<String>,
}

pub fn is_template_tag(lower_case_name: &str) -> bool {
    lower_case_name.contains(PREFIX)
}

impl Overrides {
    pub fn new(tags: &Tags) -> Self {
        let mut overrides = Self::default();
        for (name, value) in &tags.0 {
            if let Err(why) = overrides.take(name.trim(), value.trim()) {
                overrides.problems.push(format!("tag {name} is ignored: {why}"));
            }
        }
        overrides
    }

    fn take(&mut self, name: &str, value: &str) -> Result<(), String> {
        if name.eq_ignore_ascii_case(RESERVED_TAG) {
            self.reserved = value.parse()?;
        }
        // As in the in-tree provider, the prefix may stand anywhere in the name.
        let Some(at) = name.to_ascii_lowercase().find(PREFIX) else { return Ok(()) };
        let rest = &name[at + PREFIX.len()..];
        let (kind, escaped) = rest.split_once('_').unwrap_or((rest, ""));
        let key = |tilde: &str| {
            let key = escaped.replace('_', "/").replace("~2", tilde);
            match is_valid_key(&key) {
                true => Ok(key),
                false => Err(format!(
                    "Kubernetes does not accept the key {key:?}; write _ for a slash and ~2 for an underscore"
                )),
            }
        };
        match kind.to_ascii_lowercase().as_str() {
            "label" if is_valid_value(value) => drop(self.labels.insert(key("_")?, value.into())),
            "label" => {
                return Err(format!("{value:?} is no label value; use up to 63 letters, digits, '-', '_' and '.'"));
            }
            "taint" => {
                let key = key("_")?;
                let taints: Option<Vec<Taint>> =
                    value.split(',').map(|one| Taint::from_spec(&format!("{key}={}", one.trim()))).collect();
                self.taints.extend(
                    taints
                        .ok_or_else(|| format!("{value:?} is not value:Effect, with one of {}", EFFECTS.join(", ")))?,
                );
            }
            "resources" => {
                let amount = parse_quantity(value)
                    .ok_or_else(|| format!("{value:?} is not a quantity such as 4, 500m or 16Gi"))?;
                // In-tree reads ~2 as a slash here. Where that makes a second one, an underscore was meant.
                self.resources.insert(key("/").or_else(|_| key("_"))?, amount);
            }
            "autoscaling-options" => self.options.take(&escaped.to_ascii_lowercase(), value)?,
            _ => return Err("after node-template_ must come label_, taint_, resources_ or autoscaling-options_".into()),
        }
        Ok(())
    }
}

impl Options {
    fn take(&mut self, name: &str, value: &str) -> Result<(), String> {
        let wrong = |expected: &str| format!("{value:?} is not {expected}");
        let share = || {
            value.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or_else(|| wrong("a number from 0 to 1"))
        };
        let time = || parse_duration(value).ok_or_else(|| wrong("a duration such as 10m or 1h30m"));
        match name {
            "scaledownutilizationthreshold" => self.utilization_threshold = Some(share()?),
            "scaledowngpuutilizationthreshold" => self.gpu_utilization_threshold = Some(share()?),
            "scaledownunneededtime" => self.unneeded_time = Some(time()?),
            "scaledownunreadytime" => self.unready_time = Some(time()?),
            "maxnodeprovisiontime" if time()?.is_zero() => {
                return Err("with no time to arrive, every new VM would be deleted".into());
            }
            "maxnodeprovisiontime" => self.max_provision_time = Some(time()?),
            "ignoredaemonsetsutilization" => {
                self.ignore_daemon_sets = Some(parse_bool(value).ok_or_else(|| wrong("true or false"))?)
            }
            _ => return Err(format!("there is no option {name:?}; docs/templates.md lists them")),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(tags: &[(&str, &str)]) -> Overrides {
        Overrides::new(&Tags(tags.iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.to_string())).collect()))
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_escaped_label_reads_back(key in "([a-z]{1,8}\\.io/)?[a-zA-Z]([a-z_.-]{0,20}[a-z0-9])?", value in "[a-z0-9]{0,63}") {
            let name = format!("label_{}", key.replace('_', "~2").replace('/', "_"));
            prop_assert_eq!(read(&[(&name, &value)]).labels, BTreeMap::from([(key, value)]));
        }

        #[test]
        fn any_tag_is_either_valid_or_named_and_spoils_no_other(
            name in "(label|taint|resources|autoscaling-options|\\PC{0,4})_([a-z_~2.]{0,8}|\\PC{0,8})",
            value in "[a-z0-9]{0,4}(:NoSchedule)?|\\PC{0,8}",
        ) {
            let got = read(&[(&name, &value), ("label_untouched-key", "yes")]);
            prop_assert_eq!(&got.labels["untouched-key"], "yes");
            prop_assert_eq!(got.labels.len() + got.taints.len() + got.resources.len() + got.problems.len(), 2);
            prop_assert!(got.labels.iter().all(|(key, value)| is_valid_key(key) && is_valid_value(value)));
            prop_assert!(got.problems.iter().all(|problem| problem.contains(&name)));
        }
    }
}
