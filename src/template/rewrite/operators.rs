//! Comparisons, arithmetic and logic.

use minijinja::machinery::ast::{
    BinOp, BinOpKind, Compare, CompareOpKind, Expr, IfExpr, Spanned, UnaryOp, UnaryOpKind,
};

use super::{Absence, Binding, Code, Origin, Purpose, Writer, literal};
use crate::template::compare;
use crate::template::environment::{EMPTY_IF_NULL, FUNCTION_PREFIX};

impl<'a> Writer<'a> {
    pub(super) fn unary(&mut self, unary: &Spanned<UnaryOp<'a>>) -> Code {
        match (&unary.op, &unary.expr) {
            // The parser gives `a not in b` as `not (a in b)`, which differs if `a` is missing.
            (UnaryOpKind::Not, Expr::BinOp(binary))
                if matches!(binary.op, BinOpKind::In) && binary.span() == unary.span() =>
            {
                self.comparison(&binary.left, &[("not in", &binary.right)])
            }
            (UnaryOpKind::Not, operand) => {
                Code::new(format!("not {}", self.flag(operand).at(Binding::Not)), Binding::Not)
            }
            (UnaryOpKind::Neg, operand) => {
                let operand = self.expression(operand);
                Code::new(format!("- {}", self.as_operand(operand).at(Binding::Minus)), Binding::Minus)
                    .from(Origin::Number)
            }
        }
    }

    pub(super) fn binary(&mut self, binary: &BinOp<'a>) -> Code {
        let (symbol, bindings) = match binary.op {
            BinOpKind::Eq => ("==", None),
            BinOpKind::Ne => ("!=", None),
            BinOpKind::Lt => ("<", None),
            BinOpKind::Lte => ("<=", None),
            BinOpKind::Gt => (">", None),
            BinOpKind::Gte => (">=", None),
            BinOpKind::In => ("in", None),
            BinOpKind::ScOr => ("or", Some((Binding::Or, Binding::And))),
            BinOpKind::ScAnd => ("and", Some((Binding::And, Binding::Not))),
            BinOpKind::Add => ("+", Some((Binding::Sum, Binding::Join))),
            BinOpKind::Sub => ("-", Some((Binding::Sum, Binding::Join))),
            BinOpKind::Concat => ("~", Some((Binding::Join, Binding::Product))),
            BinOpKind::Mul => ("*", Some((Binding::Product, Binding::Power))),
            BinOpKind::Div => ("/", Some((Binding::Product, Binding::Power))),
            BinOpKind::FloorDiv => ("//", Some((Binding::Product, Binding::Power))),
            BinOpKind::Rem => ("%", Some((Binding::Product, Binding::Power))),
            BinOpKind::Pow => ("**", Some((Binding::Power, Binding::Filter))),
        };
        let Some((binding, of_right)) = bindings else {
            return self.comparison(&binary.left, &[(symbol, &binary.right)]);
        };
        let left = if matches!(symbol, "or" | "and") { self.flag(&binary.left) } else { self.expression(&binary.left) };
        let right = match symbol {
            "or" | "and" => self.conditionally(|writer| writer.expression(&binary.right)),
            _ => self.expression(&binary.right),
        };
        let ([left, right], origin) = self.as_operands_of(symbol, [left, right]);
        Code::new(format!("{} {symbol} {}", left.at(binding), right.at(of_right)), binding).from(origin)
    }

    /// Also gives the origin of the result.
    fn as_operands_of(&self, symbol: &str, operands: [Code; 2]) -> ([Code; 2], Origin) {
        let has = |origin| operands.iter().any(|operand| operand.origin == origin);
        match symbol {
            "or" | "and" => {
                let origin = if operands[1].origin == Origin::Search { Origin::Search } else { Origin::Other };
                let [left, right] = operands;
                ([left, self.as_flag(right)], origin)
            }
            "~" => {
                let as_text = |part: Code| if part.origin == Origin::Text { part } else { part.through(EMPTY_IF_NULL) };
                (operands.map(as_text), Origin::Text)
            }
            // Such as `'-' * width`.
            _ if has(Origin::Text) => (operands, Origin::Text),
            // A template joins two fields, such as the parts of a telephone number.
            "+" if self.purpose == Purpose::Fill && !has(Origin::Number) => (operands, Origin::Other),
            _ => (operands.map(|operand| self.as_operand(operand)), Origin::Number),
        }
    }

    pub(super) fn as_operand(&self, code: Code) -> Code {
        match self.purpose {
            _ if code.origin == Origin::Number => code,
            Purpose::Score => code.or_nothing_found().through(self.operand_filter()),
            _ => code.through(self.operand_filter()),
        }
    }

    pub(super) fn operand_filter(&self) -> &'static str {
        match self.purpose {
            Purpose::Fill => compare::OPERAND,
            Purpose::Condition => compare::OPERAND_OR_NAN,
            Purpose::Score => compare::OPERAND_OR_FAIL,
        }
    }

    /// An expression that is used as true or false.
    pub(super) fn flag(&mut self, expression: &Expr<'a>) -> Code {
        let absence = if self.purpose == Purpose::Fill { Absence::Allowed } else { Absence::Unexpected };
        let code = self.lookup(expression, absence);
        self.as_flag(code)
    }

    pub(super) fn as_flag(&self, code: Code) -> Code {
        match code.origin {
            Origin::Verdict => code.through(compare::VERDICT_FLAG),
            Origin::Field => code.through(compare::FLAG),
            _ => code,
        }
    }

    pub(super) fn choice(&mut self, choice: &IfExpr<'a>) -> Code {
        let test = self.flag(&choice.test_expr);
        let chosen = self.conditionally(|writer| writer.expression(&choice.true_expr));
        let text = format!("{} if {}", chosen.at(Binding::Or), test.at(Binding::Or));
        let Some(other) = &choice.false_expr else { return chosen.derive(text, Binding::Choice) };
        let other = self.conditionally(|writer| writer.expression(other));
        let text = format!("{text} else {}", other.text);
        if other.origin == Origin::Search { other } else { chosen }.derive(text, Binding::Choice)
    }

    pub(super) fn chain(&mut self, chain: &Compare<'a>) -> Code {
        let symbol = |operator: &CompareOpKind| match operator {
            CompareOpKind::Eq => "==",
            CompareOpKind::Ne => "!=",
            CompareOpKind::Lt => "<",
            CompareOpKind::Lte => "<=",
            CompareOpKind::Gt => ">",
            CompareOpKind::Gte => ">=",
            CompareOpKind::In => "in",
            CompareOpKind::NotIn => "not in",
        };
        let links: Vec<_> = chain.ops.iter().map(|link| (symbol(&link.op), &link.expr)).collect();
        self.comparison(&chain.expr, &links)
    }

    fn comparison(&mut self, first: &Expr<'a>, links: &[(&str, &Expr<'a>)]) -> Code {
        if let &[(symbol @ ("==" | "!="), Expr::Const(constant))] = links
            && (constant.value.is_none() || constant.value.as_str() == Some(""))
        {
            // This asks whether there is a value, and so has an answer for a missing field too.
            let subject = self.lookup(first, Absence::Tested).at(Binding::Filter);
            return Code::new(
                format!("{subject} is {}none()", if symbol == "!=" { "not " } else { "" }),
                Binding::Filter,
            );
        }
        let mut arguments = self.expression(first).or_nothing_found().text;
        for &(symbol, operand) in links {
            let operand =
                if symbol.ends_with("in") { self.list(operand) } else { self.expression(operand) }.or_nothing_found();
            arguments += &format!(", {}, {}", literal(&symbol.into()).text, operand.text);
        }
        let function = if self.purpose == Purpose::Score { compare::COMPARE_OR_FAIL } else { compare::COMPARE };
        Code::new(format!("{FUNCTION_PREFIX}{function}({arguments})"), Binding::Tight)
    }
}
