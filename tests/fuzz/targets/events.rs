#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| pmu_exporter::fuzz::events(text));
