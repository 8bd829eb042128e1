//! The VM sizes in use, and the templates made from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::cache::{Cache, Entry};
use super::group::Group;
use crate::domain::model::Model;
use crate::domain::size::{Size, Sizes, look_up};
use crate::domain::template::Template;

/// The list is many megabytes, and only a size's restrictions ever change.
const KEEP: Duration = Duration::from_secs(12 * 3600);
const RETRY_UNKNOWN: Duration = Duration::from_secs(600);
const RETRY_FAILED: Duration = Duration::from_secs(30);

/// By region.
pub type SizeCache = Cache<Found>;

pub struct Found {
    asked: Vec<String>,
    sizes: Sizes,
}

impl Shared {
    pub(super) fn update_sizes(self: &Arc<Self>) {
        let mut wanted = BTreeMap::<String, BTreeSet<String>>::new();
        for model in self.all().iter().map(|group| group.model()) {
            wanted
                .entry(model.location.clone())
                .or_default()
                .extend(model.sizes.iter().map(|size| size.to_lowercase()));
        }
        for (location, names) in wanted {
            let asked: Vec<String> = names.into_iter().collect();
            let due = |entry: &Entry<Found>| match (&entry.error, &entry.value) {
                (None, Some((found, _))) if asked.iter().any(|name| !found.asked.contains(name)) => true,
                (None, Some((found, _))) if look_up(&found.sizes, &asked).is_ok() => entry.is_older(KEEP),
                (None, _) => entry.is_older(RETRY_UNKNOWN),
                (Some(_), _) => entry.is_older(RETRY_FAILED),
            };
            if self.sizes.claim(&location, due) {
                let shared = self.clone();
                self.spawn(async move {
                    let result = shared.setup.catalog.sizes(&location, &asked).await;
                    shared.sizes.store(&location, "VM sizes", result.map(|sizes| Found { asked, sizes }));
                });
            }
        }
    }

    /// Calls `with` on the sizes of these names, or says why they are not known.
    pub(super) fn with_sizes<T>(
        &self,
        location: &str,
        names: &[String],
        with: impl FnOnce(&[&Size]) -> T,
    ) -> Result<T, Missing> {
        let unread = || self.sizes.error(location).map_or(Missing::NotYet, |fault| Missing::Unread(fault.to_string()));
        let (found, _) = self.sizes.get(location).ok_or_else(unread)?;
        match look_up(&found.sizes, names) {
            Ok(sizes) => Ok(with(&sizes)),
            Err(name) if found.asked.contains(&name.to_lowercase()) => {
                Err(Missing::Unlisted { size: name.to_owned(), location: location.to_owned() })
            }
            Err(_) => Err(unread()),
        }
    }

    pub(super) fn missing_size(&self, model: &Model) -> Option<Missing> {
        self.with_sizes(&model.location, &model.sizes, |_| ()).err()
    }

    pub(super) fn template(&self, group: &Group) -> Result<Template, String> {
        let model = group.model();
        let build = |sizes: &[&Size]| Template::new(&group.id, &model, sizes, &self.setup.reserved);
        let template = self.with_sizes(&model.location, &model.sizes, build).map_err(|why| why.to_string())?;
        template.ok_or_else(|| "the group's model names no VM size".to_owned())
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Missing {
    #[error("the list of VM sizes has not been read yet")]
    NotYet,
    #[error("the list of VM sizes cannot be read ({0}); grant Microsoft.Compute/skus/read on the subscription")]
    Unread(String),
    #[error("Azure lists no size {size} in {location}; give the group a size that `az vm list-skus` shows")]
    Unlisted { size: String, location: String },
}
