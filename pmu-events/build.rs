//! Rebuilds the binary when a table is added or removed, which `include_dir!` cannot see.

fn main() {
    println!("cargo::rerun-if-changed=pmu-events");
}
