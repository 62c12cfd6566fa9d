//! Bounds the depth of a syntax tree before it is built, since the engine parses and compiles by recursion.

use minijinja::machinery::{Token, tokenize};

use super::TemplateError;

// Together these three fit the stack of any thread.
const MAX_OPERATORS: usize = 500;
const MAX_ELIFS: usize = 200;
const MAX_NESTING: usize = 50;

/// Leaves a syntax error to the parser.
pub(super) fn check(source: &str, is_expression: bool) -> Result<(), TemplateError> {
    let mut depth = Depth::default();
    let mut starts_statement = false;
    for (token, _) in tokenize(source, is_expression, Default::default()).map_while(Result::ok) {
        match token {
            Token::Ident(keyword) if starts_statement => depth.add_statement(keyword),
            _ => depth.add(&token),
        }
        starts_statement = matches!(token, Token::BlockStart);
        depth.check().map_err(TemplateError::Invalid)?;
    }
    Ok(())
}

#[derive(Default)]
struct Depth {
    open_blocks: usize,
    elifs: usize,
    /// Within the innermost brackets.
    chains: Chains,
    outer_chains: Vec<Chains>,
}

/// Counts the operators that may apply to each other's results. The items of a list do not add up.
#[derive(Default)]
struct Chains {
    earlier_items: usize,
    /// Those of the item that is being read, outside any further brackets.
    operators: usize,
    in_brackets: usize,
}

impl Chains {
    fn longest(&self) -> usize {
        self.earlier_items.max(self.operators + self.in_brackets)
    }
}

impl Depth {
    fn add_statement(&mut self, keyword: &str) {
        match keyword {
            "elif" => self.elifs += 1,
            "if" | "for" | "with" | "filter" | "autoescape" => self.open_blocks += 1,
            "endif" | "endfor" | "endwith" | "endfilter" | "endautoescape" => {
                self.open_blocks = self.open_blocks.saturating_sub(1);
            }
            _ => {}
        }
    }

    fn add(&mut self, token: &Token<'_>) {
        use Token::*;
        match token {
            VariableStart | BlockStart => self.chains = Chains::default(),
            Comma => self.chains = Chains { earlier_items: self.chains.longest(), ..Chains::default() },
            // Comparisons do not count, since a chain of them is flat.
            Plus | Minus | Mul | Div | FloorDiv | Pow | Mod | Tilde | Pipe | Dot => self.chains.operators += 1,
            Ident("and" | "or" | "not" | "if" | "is") => self.chains.operators += 1,
            ParenOpen | BracketOpen | BraceOpen => {
                self.chains.operators += usize::from(!matches!(token, BraceOpen));
                self.outer_chains.push(std::mem::take(&mut self.chains));
            }
            ParenClose | BracketClose | BraceClose => {
                let inside = self.chains.longest();
                self.chains = self.outer_chains.pop().unwrap_or_default();
                self.chains.in_brackets = self.chains.in_brackets.max(inside);
            }
            _ => {}
        }
    }

    fn check(&self) -> Result<(), String> {
        let around: usize = self.outer_chains.iter().map(|chains| chains.operators).sum();
        if around + self.chains.longest() > MAX_OPERATORS {
            Err(format!("an expression is too long: the limit is {MAX_OPERATORS} operators"))
        } else if self.open_blocks + self.outer_chains.len() > MAX_NESTING {
            Err(format!("it is nested too deeply: the limit is {MAX_NESTING} levels"))
        } else if self.elifs > MAX_ELIFS {
            Err(format!("it has too many `elif`s: the limit is {MAX_ELIFS}"))
        } else {
            Ok(())
        }
    }
}
