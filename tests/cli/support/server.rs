//! A running `regie serve`.

use std::ops::Deref;

use super::process::{Process, wait_until};
use super::{Client, Rig, STORE};

/// It is also a client of itself, without a token. Dropping it kills the process.
pub struct Server {
    pub process: Process,
    client: Client,
}

impl Rig {
    /// Serves the job on a free port of loopback, with its store in [`STORE`].
    #[track_caller]
    pub fn serve(&self, options: &str) -> Server {
        let mut process = self.regie(&format!("serve job.toml --listen 127.0.0.1:0 --store {STORE} {options}"));
        wait_until("the server's address", || process.output().stdout.contains('\n') || process.has_exited());
        let output = process.output();
        let url = output.stdout.lines().next().unwrap_or_else(|| panic!("the server did not start: {output:?}"));
        Server { process, client: Client::new(url) }
    }
}

impl Server {
    /// As `kill -9`.
    pub fn kill(self) {
        self.process.kill();
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
