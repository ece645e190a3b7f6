use crate::common::{command, have_root, text};

#[test]
fn stat_counts_while_the_command_runs_and_passes_its_status_on() {
    if have_root() {
        let output = command(&[])
            .args(["stat", "-a", "-e", "cpu-clock", "-M", "cpus_busy", "--", "sh", "-c", "sleep 0.1; exit 7"])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(7));
        assert!(
            text(&output).contains("msec cpu-clock") && text(&output).contains("cpus_busy"),
            "{}",
            text(&output)
        );
    }
}

#[test]
fn stat_refuses_a_name_that_means_nothing() {
    for (flag, name, says) in [
        ("-e", "cylces", "did you mean `cycles`?"),
        ("-e", "cs:z", "^"),
        ("-M", "nope", "no metric or group"),
    ] {
        let output = command(&[]).args(["stat", "-a", flag, name, "true"]).output().unwrap();
        assert!(!output.status.success() && text(&output).contains(says), "{}", text(&output));
    }
}
