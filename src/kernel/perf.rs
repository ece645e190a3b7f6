//! The perf system calls, all through libc.

use std::{io, os::fd::RawFd};

use perf_event_open_sys::{bindings, ioctls, perf_event_open};
use rustix::io::Errno;

use crate::plan::counter::Attr;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    Cpu(u32),
    Cgroup {
        directory: RawFd,
        cpu: u32,
    },
    /// With no CPU, wherever it runs.
    Task {
        task: Task,
        cpu: Option<u32>,
    },
}

/// The default is the calling thread.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Task {
    pub id: u32,
    /// The threads and processes that it starts count too.
    pub inherit: bool,
    /// The kernel starts the counters at its next exec.
    pub on_exec: bool,
}

impl Target {
    pub fn cpu(self) -> Option<u32> {
        match self {
            Self::Cpu(cpu) | Self::Cgroup { cpu, .. } => Some(cpu),
            Self::Task { cpu, .. } => cpu,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Starts disabled, so that its group starts as one.
    Leader,
    /// A leader that never runs, but that the driver counts when it checks the group's size.
    Probe,
    Member(RawFd),
}

/// The seam between counting and the kernel. Descriptors come from `open` and go to `close` once.
pub trait Perf: Send + Sync {
    fn open(&self, attr: &Attr, target: Target, role: Role) -> Result<RawFd, Errno>;
    /// Fills `words` with the member count, time enabled, time running and each count.
    /// Returns how many words were filled: none for a pinned group that lost its counters.
    fn read(&self, leader: RawFd, words: &mut [u64]) -> Result<usize, Errno>;
    fn enable(&self, leader: RawFd) -> Result<(), Errno>;
    fn close(&self, descriptor: RawFd);
}

pub struct Kernel;

fn checked<T: PartialOrd + Default>(result: T) -> Result<T, Errno> {
    if result >= T::default() {
        return Ok(result);
    }
    Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
}

fn raw_attr(attr: &Attr, role: Role) -> bindings::perf_event_attr {
    let mut raw = bindings::perf_event_attr {
        type_: attr.pmu_type,
        size: size_of::<bindings::perf_event_attr>() as u32,
        config: attr.config[0],
        config3: attr.config[3],
        config4: attr.config[4],
        bp_type: attr.bp_type,
        read_format: u64::from(
            bindings::PERF_FORMAT_GROUP
                | bindings::PERF_FORMAT_TOTAL_TIME_ENABLED
                | bindings::PERF_FORMAT_TOTAL_TIME_RUNNING,
        ),
        ..Default::default()
    };
    raw.config1 = attr.config[1];
    raw.config2 = attr.config[2];
    raw.set_disabled((!matches!(role, Role::Member(_))).into());
    // Arm's driver leaves a disabled leader out of its check unless this is set.
    raw.set_enable_on_exec((role == Role::Probe).into());
    raw.set_exclude_user(attr.exclude_user.into());
    raw.set_exclude_kernel(attr.exclude_kernel.into());
    raw.set_exclude_hv(attr.exclude_hv.into());
    raw.set_exclude_idle(attr.exclude_idle.into());
    raw.set_exclude_host(attr.exclude_host.into());
    raw.set_exclude_guest(attr.exclude_guest.into());
    raw.set_precise_ip(attr.precise_ip.into());
    raw.set_pinned(attr.pinned.into());
    raw.set_exclusive(attr.exclusive.into());
    raw
}

impl Perf for Kernel {
    fn open(&self, attr: &Attr, target: Target, role: Role) -> Result<RawFd, Errno> {
        let mut raw = raw_attr(attr, role);
        let (pid, flags) = match target {
            Target::Cpu(_) => (-1, 0),
            Target::Cgroup { directory, .. } => (directory, bindings::PERF_FLAG_PID_CGROUP),
            Target::Task { task, .. } => {
                raw.set_inherit(task.inherit.into());
                raw.set_enable_on_exec((role == Role::Probe || role == Role::Leader && task.on_exec).into());
                (task.id as i32, 0)
            }
        };
        let cpu = target.cpu().map_or(-1, |cpu| cpu as i32);
        let leader = if let Role::Member(leader) = role { leader } else { -1 };
        let flags = (flags | bindings::PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: `raw` is initialised, outlives the call, and its `size` field is its size.
        checked(unsafe { perf_event_open(&mut raw, pid, cpu, leader, flags) })
    }

    fn read(&self, leader: RawFd, words: &mut [u64]) -> Result<usize, Errno> {
        // SAFETY: the kernel writes at most the length given, which is that of `words`.
        let bytes = checked(unsafe { libc::read(leader, words.as_mut_ptr().cast(), size_of_val(words)) })?;
        Ok(bytes as usize / size_of::<u64>())
    }

    fn enable(&self, leader: RawFd) -> Result<(), Errno> {
        // SAFETY: this request takes an integer and touches no memory of ours.
        checked(unsafe { ioctls::ENABLE(leader, 0) }).map(drop)
    }

    fn close(&self, descriptor: RawFd) {
        // SAFETY: the caller owns the descriptor and does not use it again.
        unsafe { libc::close(descriptor) };
    }
}
