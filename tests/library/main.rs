//! The library through its public API, on scripted models and tokio's paused clock.

mod agents;
mod approvals;
mod crashes;
mod experiments;
mod hooks;
mod layers;
mod media;
#[cfg(feature = "job")]
mod second_pass;
mod sessions;
#[cfg(feature = "sim")]
mod simulated_model;
mod store_format;
mod supervision;
mod support;
mod testing;
mod tools;
#[cfg(windows)]
mod windows;
mod workflows;
