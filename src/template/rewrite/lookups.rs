//! Fields, attributes and items: where a template reads its data.

use minijinja::machinery::ast::Expr;

use super::{Binding, Code, Origin, Purpose, Writer, literal, text_literal};
use crate::template::environment::REQUIRED;
use crate::template::{Outline, Read, Step, VERDICT, compare};

/// Without their brackets they would be a missing field, which equals nothing.
const TEXT_METHODS: [&str; 7] = ["casefold", "lower", "lstrip", "rstrip", "split", "strip", "upper"];

/// How a field is used where it may be missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absence {
    Unexpected,
    /// It is asked what the value is, as with `is none`. The name must still exist.
    Tested,
    Allowed,
}

impl<'a> Writer<'a> {
    /// Any expression, with the attributes and items that are taken of it.
    pub(super) fn lookup(&mut self, expression: &Expr<'a>, absence: Absence) -> Code {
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
    pub(super) fn list(&mut self, expression: &Expr<'a>) -> Code {
        let is_cell = self.read_of(expression, Absence::Unexpected).as_ref().is_some_and(is_cell);
        let code = self.expression(expression);
        if is_cell { code.through(compare::LIST) } else { code }
    }

    /// `None` unless the expression is a field of the data, or something within one.
    pub(super) fn read_of(&self, expression: &Expr<'a>, absence: Absence) -> Option<Read> {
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

    pub(super) fn outline(&self, expression: &Expr<'a>) -> Outline {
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
