//! What happened in a simulation, for the person who has to find the fault.

/// How many of the world's last events a short history has.
const LAST_EVENTS: usize = 25;

#[derive(Default)]
pub(crate) struct History {
    /// Each with whether a short history has it in any case.
    lines: Vec<(bool, String)>,
    /// Set at a violation, since what follows is of no interest.
    pub(super) is_closed: bool,
}

impl History {
    pub(super) fn add(&mut self, at_ms: u64, is_major: bool, what: String) {
        if !self.is_closed {
            self.lines.push((
                is_major,
                format!("{:>9.3}  {}{what}", at_ms as f64 / 1000.0, if is_major { "" } else { "    " }),
            ));
        }
    }

    pub(crate) fn show(&self, is_whole: bool) -> String {
        let first_event = if is_whole { 0 } else { self.lines.len().saturating_sub(LAST_EVENTS) };
        let shown =
            self.lines.iter().enumerate().filter(|&(position, (is_major, _))| *is_major || position >= first_event);
        shown.map(|(_, (_, line))| line.as_str()).collect::<Vec<_>>().join("\n")
    }
}
