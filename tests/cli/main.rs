//! End-to-end tests. They run the `regie` binary against a strict mock and use nothing of the library.

#![cfg(unix)]

mod support;

mod accounts;
mod approvals;
mod broken_replies;
mod budgets;
mod builtins;
mod compaction;
mod compare;
mod conversation;
mod costs;
mod crashes;
mod data;
mod documents;
mod export;
mod expressions;
mod faults;
mod growth;
mod guardrails;
mod job_files;
mod judges;
mod manual;
mod mcp;
mod media;
mod messages;
mod money;
mod odd_calls;
mod old_stores;
mod outages;
mod providers;
mod rate_limits;
mod redo;
mod rehearsals;
mod reruns;
mod result_formats;
mod results;
mod samples;
mod scores;
mod secrets;
mod server;
mod sessions;
mod steering;
mod store;
mod store_trust;
mod task_files;
mod teams;
mod tiers;
mod tool_failures;
mod tool_waits;
mod tools;
mod traces;
mod whole_data;
mod workflows;
