#![no_main]

use std::{env, process};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    pmu_exporter::fuzz::tables(data, &env::temp_dir().join(format!("tables-{}", process::id())));
});
