//! The totals of pods' and containers' cgroups that have gone, so that a restart continues its series.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    collect::{site::Site, subject::Labels},
    config::value::Scope,
};

/// Three times the kubelet's longest wait before it restarts a container.
const MEMORY: Duration = Duration::from_secs(15 * 60);

pub type Series = (Scope, Labels);

#[derive(Default)]
pub struct Retired(BTreeMap<Series, (Site, Duration)>);

impl Retired {
    pub fn add(&mut self, series: Series, site: &Site, now: Duration) {
        let (kept, last_seen) = self.0.entry(series).or_insert_with(|| (Site::with(site.row.emptied()), now));
        kept.row.absorb(&site.row);
        *last_seen = now;
    }

    pub fn get(&self, series: &Series) -> Option<&Site> {
        self.0.get(series).map(|(site, _)| site)
    }

    /// Forgets the series that have had no cgroup for long, and the oldest of those beyond `most`.
    pub fn expire<'a>(&mut self, alive: impl Iterator<Item = &'a Series>, most: usize, now: Duration) {
        if self.0.is_empty() {
            return;
        }
        alive.for_each(|series| _ = self.0.get_mut(series).map(|(_, last_seen)| *last_seen = now));
        let mut idle: Vec<_> = self
            .0
            .values()
            .map(|(_, last_seen)| now.saturating_sub(*last_seen))
            .filter(|idle| !idle.is_zero())
            .collect();
        idle.sort_unstable();
        let limit = idle.get(most).map_or(MEMORY, |&idle| idle.min(MEMORY));
        self.0.retain(|_, (_, last_seen)| now.saturating_sub(*last_seen) < limit);
    }

    pub fn sites(&mut self) -> impl Iterator<Item = &mut Site> {
        self.0.values_mut().map(|(site, _)| site)
    }
}
