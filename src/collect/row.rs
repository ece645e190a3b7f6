//! The running totals of one CPU or cgroup, and their checkpoints.

use std::{
    collections::VecDeque,
    ops::{Add, Div, Sub},
    time::Duration,
};

use rustix::io::Errno;

use crate::plan::layout::SlotId;

/// Floating point, since a large node's cycles outgrow 64 bits within a year. Times are nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    /// The sum of each interval's scaled count.
    pub value: f64,
    pub enabled: f64,
    pub running: f64,
    /// The part of `enabled` that `value` accounts for. It lags while a counter waits for its turn.
    pub accounted: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Open(Errno),
    Read(Errno),
    /// A pinned group lost its counters.
    Evicted,
}

/// How the last reading went.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum State {
    /// Not counted here.
    #[default]
    Absent,
    Live,
    Faulty(Fault),
}

/// A slot of the layout, or one of the times that are read from files.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Column(usize);

#[derive(Debug, Clone)]
pub struct Row {
    pub born: Duration,
    /// How much time each counted moment stands for: more than 1 under a duty cycle.
    pub weight: f64,
    totals: Vec<Tally>,
    states: Vec<State>,
    /// The states before a change of layout, until the first reading after it.
    before_change: Option<Vec<State>>,
    /// Oldest first, never empty. The first is where the window starts.
    checkpoints: VecDeque<(Duration, Vec<Tally>)>,
}

impl Column {
    pub const USER: Self = Self(0);
    pub const SYSTEM: Self = Self(1);
    pub const BUSY: Self = Self(2);
    pub const DURATION: Self = Self(3);
    const CLOCKS: usize = 4;

    pub fn slot(slot: SlotId) -> Self {
        Self(Self::CLOCKS + slot)
    }
}

impl Tally {
    /// An interval that was counted from end to end.
    pub fn whole(value: f64, nanoseconds: f64) -> Self {
        Self { value, enabled: nanoseconds, running: nanoseconds, accounted: nanoseconds }
    }

    /// An interval of which nothing is known.
    pub fn missed(nanoseconds: f64) -> Self {
        Self { enabled: nanoseconds, ..Self::default() }
    }

    pub fn never_ran(&self) -> bool {
        self.enabled > 0.0 && self.running == 0.0
    }

    /// The count for exactly the enabled time, which an open interval at either end would skew.
    pub fn estimate(&self) -> f64 {
        if self.accounted > 0.0 && self.accounted != self.enabled {
            return self.value * self.enabled / self.accounted;
        }
        self.value
    }

    pub fn coverage(&self) -> f64 {
        if self.enabled > 0.0 { (self.running / self.enabled).min(1.0) } else { 1.0 }
    }

    fn combine(self, other: Self, with: fn(f64, f64) -> f64) -> Self {
        Self {
            value: with(self.value, other.value),
            enabled: with(self.enabled, other.enabled),
            running: with(self.running, other.running),
            accounted: with(self.accounted, other.accounted),
        }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, f64::add)
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, f64::sub)
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), Self::add)
    }
}

impl Row {
    pub fn new(slots: usize, now: Duration) -> Self {
        let totals = vec![Tally::default(); Column::CLOCKS + slots];
        Self {
            born: now,
            weight: 1.0,
            before_change: None,
            states: vec![State::Absent; totals.len()],
            checkpoints: [(now, totals.clone())].into(),
            totals,
        }
    }

    pub fn total(&self, column: Column) -> Tally {
        self.totals[column.0]
    }

    pub fn window(&self, column: Column) -> Tally {
        self.totals[column.0] - self.checkpoints[0].1[column.0]
    }

    pub fn state(&self, column: Column) -> State {
        self.states[column.0]
    }

    pub fn begin_reading(&mut self) {
        self.states.fill(State::Absent);
    }

    /// A cgroup's column is live if any of its CPUs is.
    pub fn book(&mut self, column: Column, interval: Tally, state: State) {
        let Tally { value, enabled, running, accounted } = interval;
        let weighted = Tally {
            value: value * self.weight,
            enabled: enabled * self.weight,
            running,
            accounted: accounted * self.weight,
        };
        self.totals[column.0] = self.totals[column.0] + weighted;
        if self.states[column.0] != State::Live {
            self.states[column.0] = state;
        }
    }

    /// Replaces the value of a column that is a level, not a total.
    pub fn set_level(&mut self, column: Column, level: f64) {
        self.totals[column.0].value = level;
    }

    pub fn checkpoint(&mut self, now: Duration) {
        self.checkpoints.push_back((now, self.totals.clone()));
    }

    /// Starts the window at the newest checkpoint that is at least `window` old.
    pub fn slide(&mut self, now: Duration, window: Duration) {
        while self.checkpoints.get(1).is_some_and(|(taken, _)| now.saturating_sub(*taken) >= window) {
            self.checkpoints.pop_front();
        }
    }

    /// A row of the same shape and age with nothing in it.
    pub fn emptied(&self) -> Self {
        Self::new(self.totals.len() - Column::CLOCKS, self.born)
    }

    /// Makes its window the mean of `runs` windows, of which `latest` has the last.
    pub fn average_in(&mut self, latest: &Self, runs: u32) {
        let blend = |means: &mut [Tally], values: &[Tally]| {
            for (mean, &value) in means.iter_mut().zip(values) {
                *mean = *mean + (value - *mean).combine(Tally::whole(runs.into(), runs.into()), f64::div);
            }
        };
        blend(&mut self.totals, &latest.totals);
        blend(&mut self.checkpoints[0].1, &latest.checkpoints[0].1);
    }

    /// Adds the totals of a row that has ended. They are in no window.
    pub fn absorb(&mut self, ended: &Self) {
        self.totals.iter_mut().zip(&ended.totals).for_each(|(total, more)| *total = *total + *more);
        self.checkpoints = [(self.born, self.totals.clone())].into();
    }

    /// Moves the history to a new layout. `sources` gives each new slot's old one.
    pub fn carry_over(&mut self, sources: &[Option<SlotId>]) {
        fn moved<T: Copy + Default>(old: &[T], sources: &[Option<SlotId>]) -> Vec<T> {
            let slots =
                sources.iter().map(|source| source.map_or_else(T::default, |slot| old[Column::slot(slot).0]));
            old[..Column::CLOCKS].iter().copied().chain(slots).collect()
        }
        self.totals = moved(&self.totals, sources);
        self.states = moved(&self.states, sources);
        self.checkpoints.iter_mut().for_each(|(_, totals)| *totals = moved(totals, sources));
        self.before_change =
            Some(self.before_change.as_ref().map_or(self.states.clone(), |earlier| moved(earlier, sources)));
    }

    /// Whether the reading just booked is the first of something that a change of layout added.
    pub fn take_has_grown(&mut self) -> bool {
        let is_new = |(before, now): (&State, &State)| *before == State::Absent && *now != State::Absent;
        self.before_change.take().is_some_and(|before| before.iter().zip(&self.states).any(is_new))
    }

    /// A formula over an old and a new column must not compare different spans of time.
    pub fn restart_window(&mut self, now: Duration) {
        self.checkpoints = [(now, self.totals.clone())].into();
    }
}
