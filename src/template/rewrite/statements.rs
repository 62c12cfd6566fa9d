//! A template's text and tags.

use minijinja::machinery::ast::{Expr, ForLoop, IfCond, Stmt};

use super::{Binding, Writer};

impl<'a> Writer<'a> {
    pub(super) fn block(&mut self, statements: &[Stmt<'a>]) -> String {
        statements.iter().map(|statement| self.statement(statement)).collect()
    }

    /// Forgets the variables that `write` sets.
    fn in_scope<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let (locals, scopes) = (self.locals.len(), self.scopes.len());
        let written = write(self);
        self.locals.truncate(locals);
        self.scopes.truncate(scopes);
        written
    }

    fn statement(&mut self, statement: &Stmt<'a>) -> String {
        match statement {
            Stmt::Template(template) => self.block(&template.children),
            Stmt::EmitRaw(text) => format!("{{% raw %}}{}{{% endraw %}}", text.raw),
            Stmt::EmitExpr(value) => format!("{{{{ {} }}}}", self.expression(&value.expr).text),
            Stmt::IfCond(condition) => self.condition(condition),
            Stmt::ForLoop(each) => self.for_loop(each),
            Stmt::Do(action) => format!("{{% do {} %}}", self.call(&action.call).text),
            Stmt::Set(set) => {
                let value = self.expression(&set.expr).text;
                let tag = format!("{{% set {} = {value} %}}", self.target(&set.target));
                self.scopes.push((tag.clone(), ""));
                tag
            }
            Stmt::SetBlock(set) => {
                let body = self.in_scope(|writer| writer.block(&set.body));
                let filter = set.filter.as_ref().map(|filter| format!("|{}", self.expression(filter).text));
                format!("{{% set {}{} %}}{body}{{% endset %}}", self.target(&set.target), filter.unwrap_or_default())
            }
            Stmt::WithBlock(with) => self.in_scope(|writer| {
                let mut assignments = Vec::new();
                for (target, value) in &with.assignments {
                    let value = writer.expression(value).text;
                    assignments.push(format!("{} = {value}", writer.target(target)));
                }
                writer.scope(format!("{{% with {} %}}", assignments.join(", ")), &with.body, "{% endwith %}")
                    + "{% endwith %}"
            }),
            Stmt::FilterBlock(block) => {
                let filter = self.expression(&block.filter).text;
                format!("{{% filter {filter} %}}{}{{% endfilter %}}", self.block(&block.body))
            }
            Stmt::AutoEscape(block) => {
                let setting = self.expression(&block.enabled).text;
                format!("{{% autoescape {setting} %}}{}{{% endautoescape %}}", self.block(&block.body))
            }
            #[allow(unreachable_patterns, reason = "another crate may turn on the engine's macros and imports")]
            _ => {
                self.refuse("macros, imports and inheritance are not supported".to_owned());
                String::new()
            }
        }
    }

    /// The `opening` tag and the body.
    fn scope(&mut self, opening: String, body: &[Stmt<'a>], closing: &'static str) -> String {
        self.scopes.push((opening.clone(), closing));
        opening + &self.block(body)
    }

    fn condition(&mut self, mut condition: &IfCond<'a>) -> String {
        let mut text = format!("{{% if {} %}}", self.flag(&condition.expr).at(Binding::Or));
        self.conditionally(|writer| {
            text += &writer.branch(&condition.true_body);
            while let [Stmt::IfCond(next)] = condition.false_body.as_slice() {
                condition = next;
                text += &format!("{{% elif {} %}}", writer.flag(&condition.expr).at(Binding::Or));
                text += &writer.branch(&condition.true_body);
            }
            format!("{text}{{% else %}}{}{{% endif %}}", writer.branch(&condition.false_body))
        })
    }

    fn branch(&mut self, body: &[Stmt<'a>]) -> String {
        let locals = self.locals.len();
        let text = self.block(body);
        self.maybe_locals.extend(self.locals.drain(locals..));
        text
    }

    fn for_loop(&mut self, each: &ForLoop<'a>) -> String {
        let list = self.list(&each.iter).at(Binding::Or);
        let text = self.in_scope(|writer| {
            writer.locals.push("loop");
            let target = writer.target(&each.target);
            let filter = each.filter_expr.as_ref().map(|filter| format!(" if {}", writer.flag(filter).text));
            let recursive = if each.recursive { " recursive" } else { "" };
            let opening = format!("{{% for {target} in {list}{}{recursive} %}}", filter.unwrap_or_default());
            writer.scope(opening, &each.body, "{% endfor %}")
        });
        let if_empty = self.conditionally(|writer| writer.in_scope(|writer| writer.block(&each.else_body)));
        format!("{text}{{% else %}}{if_empty}{{% endfor %}}")
    }

    /// What is assigned to. Its names are local from here on.
    fn target(&mut self, target: &Expr<'a>) -> String {
        match target {
            Expr::Var(variable) => {
                self.locals.push(variable.id);
                variable.id.to_owned()
            }
            Expr::List(list) => {
                format!("({})", list.items.iter().map(|item| self.target(item) + ", ").collect::<String>())
            }
            attribute => self.expression(attribute).text,
        }
    }
}
