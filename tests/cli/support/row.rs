//! One line of a job's results, or a task as the server shows it.

use std::ops::Deref;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Row(Value);

/// What rounding may add to a task's cost, or take from it, in dollars.
const ROUNDING: f64 = 2e-6;

impl Row {
    pub fn parse_all(lines: &str) -> Vec<Self> {
        lines.lines().map(|line| Self(serde_json::from_str(line).expect("a result is JSON"))).collect()
    }

    pub fn id(&self) -> &str {
        self["id"].as_str().expect("an id is a string")
    }

    pub fn prompt(&self) -> &str {
        self["input"]["prompt"].as_str().expect("a result repeats its input")
    }

    /// The answer of a task that must have completed.
    #[track_caller]
    pub fn output(&self) -> &Value {
        assert!(self["status"] == "completed" && self["error"].is_null(), "the task should complete: {}", self.0);
        &self["output"]
    }

    /// The kind of failure of a task that must have failed.
    #[track_caller]
    pub fn kind(&self) -> &str {
        assert_eq!(self["status"], "failed", "the task should fail: {}", self.0);
        self["error"]["kind"].as_str().expect("a failure has a kind")
    }

    #[track_caller]
    pub fn cost(&self) -> f64 {
        self["cost_usd"].as_f64().expect("the cost is known")
    }

    /// The cost is the bill, and is not marked as an estimate.
    #[track_caller]
    pub fn assert_costs(&self, bill: f64) {
        assert_dollars(self.cost(), bill);
        assert_eq!(self["cost_estimated"], false, "{}", self.0);
    }

    /// The cost may be an estimate, but is no less than the bill.
    #[track_caller]
    pub fn assert_covers(&self, bill: f64) {
        assert!(self.cost() >= bill - ROUNDING, "the bill is ${bill}, but the result is {}", self.0);
    }
}

impl From<Value> for Row {
    fn from(task: Value) -> Self {
        Self(task)
    }
}

impl Deref for Row {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

#[track_caller]
pub fn assert_dollars(found: f64, expected: f64) {
    assert!((found - expected).abs() <= ROUNDING, "${found} should be ${expected}");
}
