//! A certificate authority of the test's own, made with openssl.

use std::{path::PathBuf, process::Command};

use tempfile::TempDir;

pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Self {
        let authority = Self(tempfile::tempdir().unwrap());
        authority.make("ca", &[]);
        authority
    }

    fn make(&self, name: &str, more: &[&str]) {
        let flags = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.crt"
        );
        let output = Command::new("openssl")
            .args(flags.split(' '))
            .args(more)
            .current_dir(self.0.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", super::text(&output));
    }

    /// Writes `name.crt` and `name.key`, good for the loopback address and for `name`.
    pub fn issue(&self, name: &str) -> &Self {
        let names = format!("subjectAltName=IP:127.0.0.1,DNS:{name}");
        self.make(
            name,
            &[
                "-CA",
                "ca.crt",
                "-CAkey",
                "ca.key",
                "-addext",
                &names,
                "-addext",
                "basicConstraints=critical,CA:FALSE",
            ],
        );
        self
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }
}
