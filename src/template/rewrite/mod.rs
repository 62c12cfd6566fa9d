//! Writes a syntax tree out again as the source that is run, and notes what it reads.
//!
//! The engine's operators cannot be changed, and it looks for functions and fields in one namespace. So comparisons
//! become calls of [`compare`](super::compare)'s functions, and functions get a prefix.

mod calls;
mod operators;
mod statements;

use minijinja::Value;
use minijinja::machinery::ast::Expr;
use minijinja::machinery::{parse, parse_expr};

use super::reads::{Outline, Read, Step};
use super::{TemplateError, VERDICT, compare, limits};

/// A filter that fails if its subject is missing. It takes the field's name.
pub(super) const REQUIRED: &str = "__required";

/// Without their brackets they would be a missing field, which equals nothing.
const TEXT_METHODS: [&str; 7] = ["casefold", "lower", "lstrip", "rstrip", "split", "strip", "upper"];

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
        Purpose::Score => code.or_nothing_found(),
    };
    let outline = Writer::new(purpose).outline(&tree);
    writer.finish(code.text, outline)
}

/// How tightly code binds, from the loosest. Brackets are written only where they are needed, since the parser
/// limits their depth.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Choice,
    Or,
    And,
    Not,
    Sum,
    Join,
    Product,
    Power,
    Filter,
    Minus,
    Tight,
}

/// What an operator has to know of its operand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Field,
    /// A judge's verdict, or a field of one.
    Verdict,
    /// A string, or a joining of strings.
    Text,
    /// A number, or the result of arithmetic.
    Number,
    /// What `last_number` or `regex_search` gave, perhaps through filters. If it is empty, nothing was found.
    Search,
    Other,
}

struct Code {
    text: String,
    binding: Binding,
    origin: Origin,
}

impl Code {
    fn new(text: String, binding: Binding) -> Self {
        Self { text, binding, origin: Origin::Other }
    }

    fn from(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Code that is computed from this, and so is as empty as this if a search found nothing.
    fn derive(&self, text: String, binding: Binding) -> Self {
        Self::new(text, binding).from(if self.origin == Origin::Search { Origin::Search } else { Origin::Other })
    }

    /// The text for a place that needs at least this binding.
    fn at(&self, binding: Binding) -> String {
        if self.binding >= binding { self.text.clone() } else { format!("({})", self.text) }
    }

    fn through(self, filter: &str) -> Self {
        Self { text: format!("{}|{filter}", self.at(Binding::Filter)), binding: Binding::Filter, origin: self.origin }
    }

    fn or_nothing_found(self) -> Self {
        if self.origin == Origin::Search { self.through(compare::FOUND) } else { self }
    }
}

/// How a field is used where it may be missing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Absence {
    Unexpected,
    /// It is asked what the value is, as with `is none`. The name must still exist.
    Tested,
    Allowed,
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

    /// Any expression, with the attributes and items that are taken of it.
    fn lookup(&mut self, expression: &Expr<'a>, absence: Absence) -> Code {
        let (root, steps) = split_lookup(expression);
        let read = self.read_of(expression, absence);
        let mut code = match root {
            Expr::Var(variable) => {
                self.uses_of_locals += usize::from(read.is_none() || self.maybe_locals.contains(&variable.id));
                Code::new(variable.id.to_owned(), Binding::Tight)
            }
            other => self.expression(other),
        };
        let names = read.as_ref().map_or(0, |read| read.names().count());
        for position in 0..=steps.len() {
            if let Some(read) = read.as_ref().filter(|_| position + 1 == names)
                && self.purpose == Purpose::Score
                && absence == Absence::Unexpected
            {
                let name = literal(&read.names().collect::<Vec<_>>().join(".").into());
                code = code.through(&format!("{REQUIRED}({})", name.text));
            }
            code = match steps.get(position) {
                Some(Access::Attribute(name)) => {
                    if matches!(root, Expr::Call(_) | Expr::Filter(_)) && TEXT_METHODS.contains(name) {
                        self.refuse(format!("`{name}` is a method; write `.{name}()`"));
                    }
                    code.derive(format!("{}.{name}", code.at(Binding::Tight)), Binding::Tight)
                }
                Some(Access::Item(key)) if read.as_ref().is_some_and(is_cell) && text_literal(key).is_none() => {
                    self.item(code.through(compare::LIST), key)
                }
                Some(Access::Item(key)) => self.item(code, key),
                None => code,
            };
        }
        match read {
            Some(read) => {
                let origin = match read.field() {
                    VERDICT if self.purpose == Purpose::Score => Origin::Verdict,
                    // A plain answer is there even if it reads `0`.
                    "output" if read.path.len() == 1 => Origin::Other,
                    "steps" if read.path.len() == 3 && self.purpose == Purpose::Fill => Origin::Other,
                    _ => Origin::Field,
                };
                self.reads.push(read);
                code.from(origin)
            }
            None => code,
        }
    }

    fn item(&mut self, subject: Code, key: &Expr<'a>) -> Code {
        let is_constant = matches!(key, Expr::Const(_));
        let key = self.expression(key);
        let (text, binding) = if is_constant {
            (format!("{}[{}]", subject.at(Binding::Tight), key.text), Binding::Tight)
        } else {
            (format!("{}|{}({})", subject.at(Binding::Filter), compare::ITEM, key.text), Binding::Filter)
        };
        if key.origin == Origin::Search { key } else { subject }.derive(text, binding)
    }

    /// An expression where a list is wanted, which a row's cell may hold as text.
    fn list(&mut self, expression: &Expr<'a>) -> Code {
        let is_cell = self.read_of(expression, Absence::Unexpected).as_ref().is_some_and(is_cell);
        let code = self.expression(expression);
        if is_cell { code.through(compare::LIST) } else { code }
    }

    /// `None` unless the expression is a field of the data, or something within one.
    fn read_of(&self, expression: &Expr<'a>, absence: Absence) -> Option<Read> {
        let (Expr::Var(variable), steps) = split_lookup(expression) else { return None };
        if self.locals.contains(&variable.id) {
            return None;
        }
        let step = |access: &Access<'_, 'a>| match access {
            Access::Attribute(name) => Step::Name((*name).to_owned()),
            Access::Item(key) => text_literal(key).map_or(Step::Item, Step::Name),
        };
        let path = std::iter::once(Step::Name(variable.id.to_owned())).chain(steps.iter().map(step)).collect();
        // A template may well have a part for rows of another kind.
        let is_optional = absence == Absence::Allowed
            || self.maybe_locals.contains(&variable.id)
            || (self.purpose == Purpose::Fill && self.conditions > 0);
        Some(Read { path, is_optional })
    }

    fn outline(&self, expression: &Expr<'a>) -> Outline {
        use minijinja::machinery::ast::BinOpKind::ScOr;
        match expression {
            Expr::BinOp(or) if matches!(or.op, ScOr) => {
                Outline::Either(vec![self.outline(&or.left), self.outline(&or.right)])
            }
            Expr::IfExpr(choice) => Outline::Either(
                [&choice.true_expr].into_iter().chain(&choice.false_expr).map(|e| self.outline(e)).collect(),
            ),
            Expr::Map(map) => {
                let field = |(key, value)| Some((text_literal(key)?, self.outline(value)));
                map.keys
                    .iter()
                    .zip(&map.values)
                    .map(field)
                    .collect::<Option<_>>()
                    .map_or(Outline::Unknown, Outline::Object)
            }
            other => self.read_of(other, Absence::Unexpected).map_or(Outline::Unknown, Outline::Field),
        }
    }
}

/// What a model or a tool has said is the text that it is, even if that looks like a list.
fn is_cell(read: &Read) -> bool {
    !["output", VERDICT, "steps", "data"].contains(&read.field())
}

enum Access<'t, 'a> {
    Attribute(&'a str),
    Item(&'t Expr<'a>),
}

/// `a.b[0]` as `a`, and `.b` and `[0]`.
fn split_lookup<'t, 'a>(mut expression: &'t Expr<'a>) -> (&'t Expr<'a>, Vec<Access<'t, 'a>>) {
    let mut steps = Vec::new();
    loop {
        let (subject, access) = match expression {
            Expr::GetAttr(attribute) => (&attribute.expr, Access::Attribute(attribute.name)),
            Expr::GetItem(item) => (&item.expr, Access::Item(&item.subscript_expr)),
            root => {
                steps.reverse();
                return (root, steps);
            }
        };
        steps.push(access);
        expression = subject;
    }
}

fn text_literal(expression: &Expr<'_>) -> Option<String> {
    if let Expr::Const(constant) = expression { constant.value.as_str().map(str::to_owned) } else { None }
}

fn literal(value: &Value) -> Code {
    match serde_json::to_string(value) {
        _ if value.is_none() => Code::new("none".to_owned(), Binding::Tight),
        Ok(json) if value.as_str().is_some() => Code::new(json, Binding::Tight).from(Origin::Text),
        // JSON has no infinity, which is what the engine makes of a number that is too large.
        Ok(json) if json == "null" => Code::new("1e999".to_owned(), Binding::Minus).from(Origin::Number),
        json => Code::new(json.unwrap_or_else(|_| value.to_string()), Binding::Minus).from(Origin::Number),
    }
}
