//! Filters, tests, functions and methods. One that does not exist is refused here, before it is first needed.

use minijinja::machinery::ast::{Call, CallArg, Expr, Filter, Test};

use super::{Absence, Binding, Code, FileRead, Origin, Purpose, Writer, text_literal};
use crate::template::environment::{FUNCTION_PREFIX, is_filter, is_function, is_test};
use crate::template::{Step, VERDICT, compare, scoring};

const LIST_FILTERS: [&str; 18] = [
    "batch",
    "count",
    "first",
    "groupby",
    "join",
    "last",
    "length",
    "list",
    "map",
    "max",
    "min",
    "reject",
    "rejectattr",
    "select",
    "selectattr",
    "sort",
    "sum",
    "unique",
];

impl<'a> Writer<'a> {
    pub(super) fn filter(&mut self, filter: &Filter<'a>) -> Code {
        let Filter { name, expr: subject, args: arguments } = filter;
        if !is_filter(name) {
            self.refuse(format!("there is no filter `{name}`"));
        }
        let reads_before = self.reads.len();
        let is_default = matches!(*name, "default" | "d");
        let absence = if is_default { Absence::Allowed } else { Absence::Unexpected };
        let takes_list = LIST_FILTERS.contains(name);
        if let Some(list) = subject.as_ref().filter(|_| takes_list) {
            self.check_names_in_arguments(name, list, arguments);
        }
        let subject =
            subject.as_ref().map(|subject| if takes_list { self.list(subject) } else { self.lookup(subject, absence) });
        let search = self.search(name, reads_before, arguments.first());
        let call = format!("{name}({})", self.arguments(arguments).text);
        // The first filter of a `{% filter %}` block has no subject.
        let Some(subject) = subject else { return Code::new(call, Binding::Filter) };
        let subject = match *name {
            "join" if subject.origin == Origin::Field => subject.through(compare::ITEMS),
            _ if self.purpose == Purpose::Fill => subject,
            "abs" | "round" => self.as_operand(subject),
            "int" | "float" if arguments.is_empty() => self.as_operand(subject),
            "min" | "max" | "sum" if arguments.is_empty() => {
                subject.through(&format!("map('{}')|list", self.operand_filter()))
            }
            _ => subject,
        };
        let code = subject.derive(format!("{}|{call}", subject.at(Binding::Filter)), Binding::Filter);
        match search {
            Some(origin) => code.from(origin),
            None if is_default => code.from(Origin::Other),
            None => code,
        }
    }

    /// For the names in `map('lower')`, `map(attribute='name')` and `selectattr('name')`.
    fn check_names_in_arguments(&mut self, filter: &str, list: &Expr<'a>, arguments: &[CallArg<'a>]) {
        let attribute = match (filter, arguments.first()) {
            ("map", Some(CallArg::Pos(inner))) => {
                if let Some(inner) = text_literal(inner).filter(|inner| !is_filter(inner)) {
                    self.refuse(format!("there is no filter `{inner}`"));
                }
                return;
            }
            (_, Some(CallArg::Kwarg("attribute", name))) | ("selectattr" | "rejectattr", Some(CallArg::Pos(name))) => {
                name
            }
            _ => return,
        };
        if let Some((mut read, attribute)) = self.read_of(list, Absence::Unexpected).zip(text_literal(attribute)) {
            let step =
                |name: &str| if name.parse::<usize>().is_ok() { Step::Item } else { Step::Name(name.to_owned()) };
            read.path.extend([Step::Item].into_iter().chain(attribute.split('.').map(step)));
            self.reads.push(read);
        }
    }

    pub(super) fn test(&mut self, test: &Test<'a>) -> Code {
        let Test { name, expr: subject, args: arguments } = test;
        if !is_test(name) {
            self.refuse(format!("there is no test `{name}`"));
        }
        let absence = match *name {
            "defined" | "undefined" => Absence::Allowed,
            "none" | "string" | "number" | "boolean" | "mapping" | "sequence" => Absence::Tested,
            _ => Absence::Unexpected,
        };
        let subject = self.lookup(subject, absence).at(Binding::Filter);
        Code::new(format!("{subject} is {name}({})", self.arguments(arguments).text), Binding::Filter)
    }

    pub(super) fn call(&mut self, call: &Call<'a>) -> Code {
        let subject = match &call.expr {
            Expr::Var(function) if is_function(function.id) => return self.function(function.id, &call.args),
            Expr::Var(function) if !self.locals.contains(&function.id) => {
                self.refuse(format!("there is no function `{}`", function.id));
                self.expression(&call.expr)
            }
            Expr::GetAttr(method) => {
                let subject = self.expression(&method.expr);
                let is_optional = call.args.len() > 1 || self.purpose == Purpose::Fill;
                let absence = if is_optional { Absence::Allowed } else { Absence::Tested };
                if let ("get", Some(CallArg::Pos(key))) = (method.name, call.args.first())
                    && let Some(key) = text_literal(key)
                    && let Some(mut read) = self.read_of(&method.expr, absence)
                {
                    read.path.push(Step::Name(key));
                    self.reads.push(read);
                }
                subject.derive(format!("{}.{}", subject.at(Binding::Tight), method.name), Binding::Tight)
            }
            other => self.expression(other),
        };
        let arguments = self.arguments(&call.args).text;
        subject.derive(format!("{}({arguments})", subject.at(Binding::Tight)), Binding::Tight)
    }

    fn function(&mut self, name: &str, arguments: &[CallArg<'a>]) -> Code {
        let (reads_before, locals_before) = (self.reads.len(), self.uses_of_locals);
        let written = self.arguments(arguments);
        let code = written.derive(format!("{FUNCTION_PREFIX}{name}({})", written.text), Binding::Tight);
        if name == "read" {
            // A loop over what is not known yet must not hide a path that is.
            let scopes = if self.uses_of_locals > locals_before { self.scopes.as_slice() } else { &[] };
            let is_in_loop = self.locals.contains(&"loop");
            let is_certain = self.conditions == 0 && (!is_in_loop || !scopes.is_empty());
            let opening: String = scopes.iter().map(|(opening, _)| opening.as_str()).collect();
            let closing: String = scopes.iter().rev().map(|&(_, closing)| closing).collect();
            let source = format!("{opening}{{% set text = {} %}}{closing}", code.text);
            self.file_reads.push(FileRead { source, is_certain });
        }
        let origin = self.search(name, reads_before, arguments.get(1)).unwrap_or(code.origin);
        code.from(origin)
    }

    /// The origin of a search's result, which says what it means to find nothing. Also checks the `pattern`.
    fn search(&mut self, name: &str, reads_before: usize, pattern: Option<&CallArg<'a>>) -> Option<Origin> {
        let takes_out_value = match (name, pattern) {
            ("last_number", _) => true,
            ("regex_search", Some(CallArg::Pos(pattern))) => {
                let regex = text_literal(pattern).map(|pattern| scoring::compile(&pattern));
                regex
                    .and_then(|regex| regex.map_err(|why| self.refuse(why)).ok())
                    .is_some_and(|regex| regex.captures_len() > 1)
            }
            ("regex_search", _) => false,
            _ => return None,
        };
        let reads_verdict = self.reads[reads_before..].iter().any(|read| read.field() == VERDICT);
        Some(if takes_out_value && reads_verdict && self.purpose == Purpose::Score {
            Origin::Grade
        } else {
            Origin::Search
        })
    }

    /// They have the origin of the first.
    fn arguments(&mut self, arguments: &[CallArg<'a>]) -> Code {
        let mut all = Code::new(String::new(), Binding::Choice);
        for (position, argument) in arguments.iter().enumerate() {
            let (prefix, value) = match argument {
                CallArg::Pos(value) => (String::new(), value),
                CallArg::Kwarg(name, value) => (format!("{name}="), value),
                CallArg::PosSplat(value) => ("*".to_owned(), value),
                CallArg::KwargSplat(value) => ("**".to_owned(), value),
            };
            let value = self.expression(value);
            all.text += &format!("{prefix}{}, ", value.text);
            if position == 0 {
                all.origin = value.origin;
            }
        }
        all
    }
}
