//! Work of a known size: `workload CGROUP_DIRECTORY KIND AMOUNT`. It joins the cgroup first.

use std::{env, error::Error, fs, hint::black_box, path::Path, process, thread, time::Duration};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [cgroup, kind, amount] = &arguments[..] else {
        return Err("usage: workload CGROUP KIND AMOUNT".into());
    };
    let amount: usize = amount.parse()?;
    fs::write(Path::new(cgroup).join("cgroup.procs"), process::id().to_string())?;
    match kind.as_str() {
        "getppid" => (0..amount).for_each(|_| _ = black_box(rustix::process::getppid())),
        "sleeps" => (0..amount).for_each(|_| thread::sleep(Duration::from_micros(50))),
        _ => return Err(format!("unknown kind {kind}").into()),
    }
    Ok(())
}
