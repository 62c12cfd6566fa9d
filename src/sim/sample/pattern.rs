//! Text that matches a regular expression.

use fastrand::Rng;
use regex_syntax::hir::{Class, Hir, HirKind};

/// Repetitions nest, so a short pattern can ask for any length.
const MAX_STEPS: usize = 10_000;

/// Text that `pattern` matches. Open repetitions go about `stretch` beyond their minimum.
pub(super) fn matching(pattern: &str, stretch: u32, rng: &mut Rng) -> Option<String> {
    let mut writer = Writer { text: String::new(), stretch, steps: MAX_STEPS, rng };
    writer.write(&regex_syntax::parse(pattern).ok()?)?;
    Some(writer.text)
}

struct Writer<'a> {
    text: String,
    stretch: u32,
    steps: usize,
    rng: &'a mut Rng,
}

impl Writer<'_> {
    fn write(&mut self, hir: &Hir) -> Option<()> {
        self.steps = self.steps.checked_sub(1)?;
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => {
                self.steps = self.steps.checked_sub(literal.0.len())?;
                self.text.push_str(str::from_utf8(&literal.0).ok()?);
            }
            HirKind::Class(Class::Unicode(class)) => {
                let members = || class.iter().flat_map(|range| range.start()..=range.end());
                // In JSON Schema, `\d` and `\w` mean ASCII only.
                let plain: Vec<_> = members().take_while(char::is_ascii).filter(char::is_ascii_alphanumeric).collect();
                let other = || members().find(|member| !member.is_control()).or_else(|| members().next());
                self.text.push(self.rng.choice(plain).or_else(other)?);
            }
            HirKind::Class(Class::Bytes(_)) => return None,
            HirKind::Repetition(repetition) => {
                let count = repetition.min.saturating_add(self.stretch).min(repetition.max.unwrap_or(u32::MAX));
                for _ in 0..count {
                    self.write(&repetition.sub)?;
                }
            }
            HirKind::Capture(capture) => self.write(&capture.sub)?,
            HirKind::Concat(parts) => {
                for part in parts {
                    self.write(part)?;
                }
            }
            HirKind::Alternation(options) => {
                let option = self.rng.choice(options)?;
                self.write(option)?;
            }
        }
        Some(())
    }
}
