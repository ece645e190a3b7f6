//! Runs a command that waits before its exec, so that counters can be opened for it.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, PipeWriter, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd, RawFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitStatus},
    thread,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, setrlimit};

#[derive(Debug, Clone, Copy)]
pub struct Exit {
    pub status: ExitStatus,
    /// User and system time, with that of the children that it waited for.
    pub times: [Duration; 2],
}

/// A forked process. Dropping this ends it before it has run anything.
pub struct Gate {
    pub pid: u32,
    latch: PipeWriter,
}

impl Gate {
    /// Forks. `ended` hears of the exit or of a failed exec. The command gets `open_files` as its limit.
    pub fn fork(
        program: &OsString,
        arguments: &[OsString],
        open_files: Rlimit,
        ended: impl FnOnce(io::Result<Exit>) + Send + 'static,
    ) -> io::Result<Self> {
        let ((mut hears, tells), (waits, latch)) = (io::pipe()?, io::pipe()?);
        let inherited_latch = latch.as_raw_fd();
        let wait_at_the_gate = move || {
            // SAFETY: this is the child's own copy, which nothing else there uses.
            unsafe { libc::close(inherited_latch) };
            setrlimit(Resource::Nofile, open_files)?;
            (&tells).write_all(&std::process::id().to_ne_bytes())?;
            if (&waits).read_exact(&mut [0]).is_err() {
                // SAFETY: it only ends the process, whose parent has given up or died.
                unsafe { libc::_exit(127) };
            }
            Ok(())
        };
        let mut command = Command::new(program);
        // SAFETY: the closure only makes system calls; it neither allocates nor locks.
        unsafe { command.args(arguments).pre_exec(wait_at_the_gate) };
        // `spawn` returns only after the exec.
        thread::Builder::new().spawn(move || {
            let spawned = command.spawn();
            drop(command);
            ended(spawned.and_then(|child| wait(child.id())));
        })?;
        let mut pid = [0; 4];
        hears.read_exact(&mut pid).map_err(|_| io::Error::other("the process could not be forked"))?;
        Ok(Self { pid: u32::from_ne_bytes(pid), latch })
    }

    pub fn open(mut self) {
        // A child that was killed while it waited is reported by its exit.
        let _ = self.latch.write_all(&[0]);
    }
}

fn wait(pid: u32) -> io::Result<Exit> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: both pointers are to memory of the right type that outlives the call.
    while unsafe { libc::wait4(pid as i32, &mut status, 0, usage.as_mut_ptr()) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    // SAFETY: it holds only integers, and was zeroed.
    let usage = unsafe { usage.assume_init() };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Ok(Exit { status: ExitStatus::from_raw(status), times: [usage.ru_utime, usage.ru_stime].map(duration) })
}

/// A copy of a descriptor that the parent process left open.
pub fn inherited(descriptor: u16) -> io::Result<File> {
    // SAFETY: it is only duplicated, and a number that is not open gives EBADF.
    unsafe { BorrowedFd::borrow_raw(RawFd::from(descriptor)) }.try_clone_to_owned().map(File::from)
}
