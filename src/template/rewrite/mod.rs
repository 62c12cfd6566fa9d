//! Writes a syntax tree out again as the source that is run, and notes what it reads.
//!
//! The engine's operators cannot be changed, and it looks for functions and fields in one namespace. So comparisons
//! become calls of [`compare`](super::compare)'s functions, and functions get a prefix.

mod calls;
mod code;
mod lookups;
mod operators;
mod statements;

use minijinja::machinery::ast::Expr;
use minijinja::machinery::{parse, parse_expr};

use self::code::{Binding, Code, Origin, literal, text_literal};
use self::lookups::Absence;
use super::{Outline, Read, TemplateError, compare, limits};

/// Decides what becomes of a missing field, and of a comparison that makes no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A template, or an expression that gives data.
    Fill,
    /// They are false.
    Condition,
    /// They are errors.
    Score,
}

pub(super) struct Rewritten {
    pub(super) source: String,
    pub(super) reads: Vec<Read>,
    pub(super) file_reads: Vec<FileRead>,
    pub(super) outline: Outline,
}

/// One call of `read`.
pub(super) struct FileRead {
    /// A template that makes only this call, within the loops that surround it.
    pub(super) source: String,
    /// Whether no condition surrounds it.
    pub(super) is_certain: bool,
}

pub(super) fn template(source: &str) -> Result<Rewritten, TemplateError> {
    limits::check(source, false)?;
    let tree = parse(source, "", Default::default())?;
    let mut writer = Writer::new(Purpose::Fill);
    let source = writer.block(std::slice::from_ref(&tree));
    writer.finish(source, Outline::Text)
}

pub(super) fn expression(source: &str, purpose: Purpose) -> Result<Rewritten, TemplateError> {
    limits::check(source, true)?;
    let tree = parse_expr(source)?;
    let mut writer = Writer::new(purpose);
    let code = writer.expression(&tree);
    let code = match purpose {
        Purpose::Fill => code,
        Purpose::Condition => writer.as_flag(code),
        Purpose::Score if code.origin == Origin::Search => code.through(compare::FOUND_OR_ZERO),
        Purpose::Score => code.or_nothing_found(),
    };
    let outline = Writer::new(purpose).outline(&tree);
    writer.finish(code.text, outline)
}

struct Writer<'a> {
    purpose: Purpose,
    reads: Vec<Read>,
    file_reads: Vec<FileRead>,
    /// The variables that the template has set, and that are still in scope.
    locals: Vec<&'a str>,
    /// Those that only a branch has set, so that after it they may be fields.
    maybe_locals: Vec<&'a str>,
    uses_of_locals: usize,
    /// The tags that set them, each with the tag that closes it.
    scopes: Vec<(String, &'static str)>,
    /// How many conditions surround the code that is being written.
    conditions: usize,
    /// The first that was found.
    mistake: Option<String>,
}

impl<'a> Writer<'a> {
    fn new(purpose: Purpose) -> Self {
        let (reads, file_reads, locals, maybe_locals, scopes) = Default::default();
        Self {
            purpose,
            reads,
            file_reads,
            locals,
            maybe_locals,
            uses_of_locals: 0,
            scopes,
            conditions: 0,
            mistake: None,
        }
    }

    fn finish(mut self, source: String, outline: Outline) -> Result<Rewritten, TemplateError> {
        if let Some(mistake) = self.mistake {
            return Err(TemplateError::Invalid(mistake));
        }
        self.reads.sort();
        self.reads.dedup();
        Ok(Rewritten { source, reads: self.reads, file_reads: self.file_reads, outline })
    }

    fn refuse(&mut self, why: String) {
        self.mistake.get_or_insert(why);
    }

    fn conditionally<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.conditions += 1;
        let written = write(self);
        self.conditions -= 1;
        written
    }

    fn expression(&mut self, expression: &Expr<'a>) -> Code {
        match expression {
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) => self.lookup(expression, Absence::Unexpected),
            Expr::Const(constant) => literal(&constant.value),
            Expr::UnaryOp(unary) => self.unary(unary),
            Expr::BinOp(binary) => self.binary(binary),
            Expr::Compare(chain) => self.chain(chain),
            Expr::IfExpr(choice) => self.choice(choice),
            Expr::Filter(filter) => self.filter(filter),
            Expr::Test(test) => self.test(test),
            Expr::Call(call) => self.call(call),
            Expr::Slice(_) | Expr::List(_) | Expr::Tuple(_) | Expr::Map(_) => self.collection(expression),
        }
    }

    fn collection(&mut self, expression: &Expr<'a>) -> Code {
        let text = match expression {
            Expr::Slice(slice) => {
                let subject = self.expression(&slice.expr);
                let [start, stop, step] = [&slice.start, &slice.stop, &slice.step].map(|part| {
                    part.as_ref().map(|part| self.expression(part).through(compare::OPERAND).text).unwrap_or_default()
                });
                return subject
                    .derive(format!("{}[{start}:{stop}:{step}]", subject.at(Binding::Tight)), Binding::Tight);
            }
            Expr::List(list) => format!("[{}]", self.items(&list.items)),
            Expr::Tuple(tuple) => format!("({})", self.items(&tuple.items)),
            Expr::Map(map) => {
                let pair = |(key, value)| format!("{}: {}, ", self.expression(key).text, self.expression(value).text);
                format!("{{ {}}}", map.keys.iter().zip(&map.values).map(pair).collect::<String>())
            }
            other => return self.expression(other),
        };
        Code::new(text, Binding::Tight)
    }

    fn items(&mut self, items: &[Expr<'a>]) -> String {
        items.iter().map(|item| self.expression(item).text + ", ").collect()
    }
}
