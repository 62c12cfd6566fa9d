//! Turns a response's body into readable text.

use std::io::{self, Read};
use std::time::Instant;

use bytes::Bytes;
use html2text::{Element, RcDom};
use reqwest::header::{CONTENT_TYPE, HeaderValue};

use super::TIME_LIMIT;
use crate::tool::ToolError;

/// Wide enough that few lines are broken.
const WIDTH: usize = 400;
/// Where browsers stop nesting too.
const MAX_DEPTH: usize = 512;
/// These put a prefix before every line within them, so each counts as many levels.
const INDENTING: &[&str] = &["blockquote", "dd", "h1", "h2", "h3", "h4", "h5", "h6", "ol", "ul"];
const LEVELS_PER_INDENT: usize = 16;

/// HTML is rendered, other text is kept as it is, and anything else is refused.
pub(super) async fn text(body: Bytes, content_type: Option<HeaderValue>) -> Result<String, ToolError> {
    let is_html = match &content_type {
        Some(content_type) => content_type.to_str().is_ok_and(|name| name.to_ascii_lowercase().contains("html")),
        None => body.trim_ascii_start().starts_with(b"<"),
    };
    // reqwest knows the character sets, but decodes only a response, which it would read without a bound.
    let mut bounded = http::Response::new(body);
    if let Some(content_type) = content_type {
        bounded.headers_mut().insert(CONTENT_TYPE, content_type);
    }
    let text = reqwest::Response::from(bounded).text().await?;
    if text.contains('\0') {
        return Err(ToolError::new("the page is not text"));
    }
    if is_html { tokio::task::spawn_blocking(move || render(&text)).await? } else { Ok(text) }
}

fn render(html: &str) -> Result<String, ToolError> {
    // Drawn tables spend tokens on padding and borders.
    let config = html2text::config::plain().raw_mode(true).no_link_wrapping().allow_width_overflow();
    let input = DeadlineReader { rest: html.as_bytes(), deadline: Instant::now() + TIME_LIMIT };
    let dom = config.parse_html(input)?;
    bound_layout(&dom)?;
    Ok(config.render_to_string(config.dom_to_render_tree(&dom)?, WIDTH)?)
}

/// Removes or refuses what would let a small page take much memory to lay out.
fn bound_layout(dom: &RcDom) -> Result<(), ToolError> {
    let mut pending = vec![(dom.document.clone(), 0)];
    while let Some((node, mut depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return Err(ToolError::new("the page is nested too deeply to read"));
        }
        if let Element { name, attrs, .. } = &node.data {
            if INDENTING.contains(&&*name.local) {
                depth += LEVELS_PER_INDENT;
            }
            attrs.borrow_mut().retain(|attribute| !matches!(&*attribute.name.local, "colspan" | "rowspan"));
        }
        pending.extend(node.children.borrow().iter().map(|child| (child.clone(), depth + 1)));
    }
    Ok(())
}

/// Input that fails after a deadline, since parsing some HTML takes quadratic time.
struct DeadlineReader<'a> {
    rest: &'a [u8],
    deadline: Instant,
}

impl Read for DeadlineReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::Error::other("the page takes too long to parse"));
        }
        self.rest.read(buffer)
    }
}
