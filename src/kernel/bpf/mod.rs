//! Loads and drives charge.bpf.c. Nothing is pinned, so the kernel drops it all when the process ends.

#[allow(unsafe_code)]
mod raw;

use std::{
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use aya::{
    Btf, Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData},
    programs::{
        BtfTracePoint, FEntry, RawTracePoint, RawTracePointRunOptions, TestRun, fentry::FEntryLinkId,
        tp_btf::BtfTracePointLinkId,
    },
};

use self::raw::SharedWords;
use super::descriptors::Descriptor;
use crate::diagnostic::with_causes;

/// These agree with the C source.
pub const MAX_COLUMNS: usize = 256;
pub const LEADS: u32 = 1 << 31;
const BUSY: u32 = 1;

const HOOKS: [(&str, &str); 2] = [("on_switch", "sched_switch"), ("on_move", "cgroup_attach_task")];
/// Older kernels, such as 6.12, lack it.
const RESUME_HOOK: (&str, &str) = ("on_resume", "sched_exit_tp");
/// A CPU is busy for about a microsecond, so the second try all but always succeeds.
const FLUSH_TRIES: usize = 100;

pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What is fixed when the programs are loaded.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size {
    /// Seats are numbered from 1 up to this.
    pub seats: usize,
    /// Words for each seat.
    pub stride: usize,
    /// The highest CPU number, plus one.
    pub cpus: u32,
}

pub struct Hook {
    programs: Ebpf,
    /// Not every kernel can hook a function, so this one is optional.
    move_link: Option<FEntryLinkId>,
    tracepoints: Vec<&'static str>,
    links: Vec<(&'static str, BtfTracePointLinkId)>,
    seats: HashMap<MapData, u64, u32>,
    plan: Array<MapData, [u32; MAX_COLUMNS]>,
    counters: OwnedFd,
    totals: SharedWords,
    pub size: Size,
    /// Which half of the totals the CPUs write.
    bank: usize,
}

impl Size {
    /// Seats start on cache lines of their own, since different CPUs write them.
    pub fn new(seats: usize, words: usize, cpus: u32) -> Self {
        Self { seats, stride: words.max(1).next_multiple_of(8), cpus }
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.seats >= other.seats && self.stride >= other.stride && self.cpus >= other.cpus
    }

    fn bank_words(&self) -> usize {
        (self.seats + 1) * self.stride
    }
}

fn tracepoint<'a>(programs: &'a mut Ebpf, name: &str) -> Result<&'a mut BtfTracePoint, Error> {
    Ok(programs.program_mut(name).ok_or("a program is missing")?.try_into()?)
}

fn on_moved(programs: &mut Ebpf) -> Result<&mut FEntry, Error> {
    Ok(programs.program_mut("on_moved").ok_or("a program is missing")?.try_into()?)
}

impl Hook {
    /// Loads the programs without attaching them.
    pub fn load(size: Size) -> Result<Self, Error> {
        let mut programs = EbpfLoader::new()
            .map_max_entries("seats", size.seats.try_into()?)
            .map_max_entries("totals", (2 * size.bank_words()).try_into()?)
            .load(aya::include_bytes_aligned!("charge.bpf.o"))?;
        let btf = Btf::from_sys_fs()?;
        for (name, event) in HOOKS {
            tracepoint(&mut programs, name)?.load(event, &btf)?;
        }
        let mut tracepoints: Vec<_> = HOOKS.map(|(name, _)| name).into();
        match tracepoint(&mut programs, RESUME_HOOK.0)?.load(RESUME_HOOK.1, &btf) {
            Ok(()) => tracepoints.push(RESUME_HOOK.0),
            Err(error) => tracing::debug!(
                "a switch that the kernel does not report is not noticed: {}",
                with_causes(&error)
            ),
        }
        if let Err(error) = on_moved(&mut programs)?.load("__perf_cgroup_move", &btf) {
            tracing::debug!(
                "a task moved while it runs is noticed at its next switch: {}",
                with_causes(&error)
            );
        }
        <&mut RawTracePoint>::try_from(programs.program_mut("flush").ok_or("a program is missing")?)?
            .load()?;

        let mut take = |name| programs.take_map(name).ok_or("a map is missing");
        let (Map::Array(totals), Map::ArrayOfMaps(holder)) = (take("totals")?, take("counters")?) else {
            return Err("a map is of the wrong kind".into());
        };
        let counters = raw::create_perf_array(size.cpus * MAX_COLUMNS as u32)?;
        raw::set_descriptor(holder.fd().as_fd(), 0, Some(counters.as_raw_fd()))?;
        Ok(Self {
            seats: take("seats")?.try_into()?,
            plan: take("plan")?.try_into()?,
            totals: SharedWords::map(totals.fd().as_fd(), 2 * size.bank_words())?,
            programs,
            move_link: None,
            tracepoints,
            links: Vec::new(),
            counters,
            size,
            bank: 0,
        })
    }

    pub fn set_attached(&mut self, attached: bool) -> Result<(), Error> {
        match self.move_link.take() {
            Some(link) if !attached => on_moved(&mut self.programs)?.detach(link)?,
            None if attached => self.move_link = on_moved(&mut self.programs)?.attach().ok(),
            link => self.move_link = link,
        }
        while let Some((name, link)) = self.links.pop_if(|_| !attached) {
            tracepoint(&mut self.programs, name)?.detach(link)?;
        }
        for &name in self.tracepoints.iter().skip(self.links.len()).filter(|_| attached) {
            self.links.push((name, tracepoint(&mut self.programs, name)?.attach()?));
        }
        Ok(())
    }

    /// Only while every CPU is stopped.
    pub fn set_plan(&mut self, columns: &[u32]) -> Result<(), Error> {
        let padded = std::array::from_fn(|index| columns.get(index).copied().unwrap_or(0));
        Ok(self.plan.set(0, padded, 0)?)
    }

    /// The kernel keeps an event alive until it is taken out again.
    pub fn set_counter(&self, cpu: u32, column: usize, counter: Option<&Descriptor>) -> std::io::Result<()> {
        raw::set_descriptor(
            self.counters.as_fd(),
            cpu * MAX_COLUMNS as u32 + column as u32,
            counter.map(Descriptor::raw),
        )
    }

    pub fn seat(&mut self, cgroup: u64, seat: usize) -> Result<(), Error> {
        Ok(self.seats.insert(cgroup, seat as u32, 0)?)
    }

    pub fn unseat(&mut self, cgroup: u64) {
        let _ = self.seats.remove(&cgroup); // It fails only for a cgroup that has no seat.
    }

    /// Charges each CPU's running slice, and has it go on with `columns` counters; 0 stops it.
    /// Returns how many CPUs did not answer, other than by being offline.
    pub fn flush(&self, cpus: &[u32], columns: usize) -> usize {
        let Some(Ok(program)) = self.programs.program("flush").map(<&RawTracePoint>::try_from) else {
            return cpus.len();
        };
        let mut args = [0; 12];
        args[..3].copy_from_slice(
            &[self.bank * self.size.bank_words(), self.size.stride, columns].map(|n| n as u64),
        );
        let is_offline = |error: &aya::programs::ProgramError| {
            with_causes(error).contains(&format!("os error {})", libc::ENXIO))
        };
        let answers = |cpu: u32| {
            (0..FLUSH_TRIES)
                .map(|_| program.test_run(RawTracePointRunOptions { args, cpu: Some(cpu) }))
                .find(|result| !result.as_ref().is_ok_and(|result| result.return_value == BUSY))
                .is_some_and(|result| result.err().is_none_or(|error| is_offline(&error)))
        };
        cpus.iter().filter(|&&cpu| !answers(cpu)).count()
    }

    /// Turns the CPUs to the other bank at the next flush, which leaves this one still and whole.
    pub fn swap_banks(&mut self) {
        self.bank ^= 1;
    }

    /// A seat's words in the bank that the CPUs are not writing. The caller takes them and leaves zeros.
    pub fn settled(&self, seat: usize) -> &[AtomicU64] {
        let start = (self.bank ^ 1) * self.size.bank_words() + seat * self.size.stride;
        &self.totals.words()[start..start + self.size.stride]
    }

    /// How many switches were charged since the last call, as of the last flush.
    pub fn take_switches(&self) -> u64 {
        self.totals.words()[0].swap(0, Relaxed)
    }
}
