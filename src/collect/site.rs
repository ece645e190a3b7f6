//! A place where counters are open, a CPU, a cgroup or a thread, and how it is brought in line with a layout.

use std::{collections::HashSet, time::Duration};

use super::{
    row::{Column, Row, State, Tally},
    unit::{Member, Unit},
};
use crate::{
    kernel::{descriptors::Descriptors, perf::Target},
    machine::{Machine, cpuset::CpuSet},
    plan::layout::{Audience, Layout, SlotId},
};

/// A unit that should be open.
#[derive(Debug, Clone, PartialEq)]
pub struct Wanted {
    pub cpu: u32,
    pub group: usize,
    pub members: Vec<Member>,
}

/// The units that an audience needs, a group at a time.
pub fn wanted(
    layout: &Layout,
    audience: Audience,
    machine: &Machine,
    allowed: Option<&CpuSet>,
) -> Vec<Wanted> {
    let mut wanted = Vec::new();
    for (index, group) in layout.groups.iter().enumerate() {
        let (slots, cpus) = (layout.members(group, audience), layout.anchor(group).cpus(machine, allowed));
        let mut packages = HashSet::new();
        for cpu in machine.topology.cpus.iter().filter(|cpu| !slots.is_empty() && cpus.contains(cpu.number)) {
            let repeated = !packages.insert((cpu.socket, cpu.die));
            let member =
                |&slot: &SlotId| Member { slot, muted: repeated && layout.slots[slot].counter.per_package };
            wanted.push(Wanted {
                cpu: cpu.number,
                group: index,
                members: slots.iter().map(member).collect(),
            });
        }
    }
    wanted
}

/// How the slots and groups of one layout continue in the next.
pub struct Succession<'a> {
    pub old: &'a Layout,
    pub new: &'a Layout,
}

pub struct Site {
    pub units: Vec<Unit>,
    pub row: Row,
    /// The last user, system and busy time, as the files give them.
    clocks: [Option<f64>; 3],
}

impl Site {
    pub fn new(layout: &Layout, now: Duration) -> Self {
        Self::with(Row::new(layout.slots.len(), now))
    }

    pub fn with(row: Row) -> Self {
        Self { units: Vec::new(), row, clocks: [None; 3] }
    }

    /// Closes what is not wanted, and what failed to open so that it is tried again.
    pub fn close_unwanted(&mut self, wanted: &[&Wanted]) {
        let wish =
            |unit: &Unit| wanted.iter().find(|wanted| (wanted.cpu, wanted.group) == (unit.cpu, unit.group));
        self.units.retain(|unit| unit.refusal().is_none() && wish(unit).is_some());
        let has = |wanted: &Wanted, member: &Member| {
            self.units_of(wanted).any(|unit| unit.members.contains(member))
        };
        let short: Vec<_> =
            wanted.iter().filter(|wanted| !wanted.members.iter().all(|member| has(wanted, member))).collect();
        self.units
            .retain(|unit| !short.iter().any(|wanted| (wanted.cpu, wanted.group) == (unit.cpu, unit.group)));
        for unit in &mut self.units {
            let members = wish(unit).map_or(&[][..], |wanted| &wanted.members);
            unit.retain(|_, slot| members.iter().any(|member| member.slot == slot));
        }
    }

    pub fn units_of<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = &'a Unit> {
        self.units.iter().filter(|unit| (unit.cpu, unit.group) == (wanted.cpu, wanted.group))
    }

    /// Opens a unit unless it is there. Returns it if it is new; it has yet to be started.
    pub fn open(
        &mut self,
        descriptors: &Descriptors,
        layout: &Layout,
        wanted: &Wanted,
        target: Target,
    ) -> Option<&mut Unit> {
        if self.units_of(wanted).next().is_some() {
            return None;
        }
        self.units.push(Unit::open(descriptors, layout, wanted.group, wanted.members.clone(), target));
        self.units.last_mut()
    }

    /// Keeps the totals of every counter that goes on, and the descriptors of every group that does.
    pub fn carry_over(&mut self, Succession { old, new }: &Succession) {
        // Of a counter's copies, the one that was served must go on, or its series could fall.
        let source = |slot: SlotId| {
            let copies =
                (0..old.slots.len()).filter(|&copy| old.slots[copy].counter == new.slots[slot].counter);
            let rank = |&copy: &SlotId| (old.slots[copy].exported, self.row.total(Column::slot(copy)).value);
            let has_history =
                |column| self.row.state(column) != State::Absent || self.row.total(column).enabled > 0.0;
            let counted = copies.filter(|&copy| has_history(Column::slot(copy)));
            counted.max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))
        };
        let is_same = old.slots == new.slots;
        let sources: Vec<_> =
            (0..new.slots.len()).map(|slot| if is_same { Some(slot) } else { source(slot) }).collect();
        self.row.carry_over(&sources);
        self.units.retain_mut(|unit| {
            let Some(heir) = new.groups.iter().position(|group| group.inherited == Some(unit.group)) else {
                return false;
            };
            let mut slots = new.groups[heir].slots.clone();
            let moved: Vec<_> = (unit.members.iter())
                .map(|member| {
                    let slot = slots
                        .clone()
                        .find(|&slot| new.slots[slot].counter == old.slots[member.slot].counter)?;
                    slots.start = slot + 1;
                    Some(slot)
                })
                .collect();
            unit.members
                .iter_mut()
                .zip(&moved)
                .for_each(|(member, slot)| member.slot = slot.or(moved[0]).unwrap_or_default());
            unit.retain(|index, _| moved[index].is_some());
            unit.group = heir;
            moved[0].is_some()
        });
    }

    /// Books cumulative user, system and busy times. They can step back a tick, which is made up later.
    pub fn book_clocks(&mut self, times: [Option<f64>; 3], elapsed: f64) {
        self.row.book(Column::DURATION, Tally::whole(elapsed, elapsed), State::Live);
        for ((column, last), time) in
            [Column::USER, Column::SYSTEM, Column::BUSY].into_iter().zip(&mut self.clocks).zip(times)
        {
            match (*last, time) {
                (Some(before), Some(time)) => {
                    self.row.book(column, Tally::whole((time - before).max(0.0), elapsed), State::Live);
                    *last = Some(time.max(before));
                }
                (None, Some(_)) => {
                    self.row.book(column, Tally::default(), State::Live);
                    *last = time;
                }
                (_, None) => *last = None,
            }
        }
    }

    /// Forgets the times, because they start afresh: the cgroup is a new one, or the CPU was offline.
    pub fn reset_clocks(&mut self) {
        self.clocks = [None; 3];
    }
}
