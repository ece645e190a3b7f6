fn main() -> std::process::ExitCode {
    pmu_exporter::main()
}
