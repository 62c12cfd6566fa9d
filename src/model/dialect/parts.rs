//! Text and attachments as the content parts of a message, in each dialect's shape.

use std::fmt::Display;
use std::io::Write;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;

use super::{DialectOptions, Json};
use crate::media::{Attachment, Contents, data_url};
use crate::model::Api;

/// Providers want a name that ends in `.pdf`. A user's own is not sent, since the prompt decides what the model is told.
const PDF_NAME: &str = "attachment.pdf";

/// Some attachments, and where their contents are.
#[derive(Clone, Copy)]
pub(in crate::model) struct Files<'a> {
    pub(in crate::model) attachments: &'a [Attachment],
    pub(in crate::model) contents: &'a Contents,
}

impl Json {
    /// A list of the files and then the text, the order that providers advise.
    pub(super) fn parts(&mut self, options: &DialectOptions, files: Files<'_>, text: &str) -> &mut Self {
        self.raw("[");
        for attachment in files.attachments {
            let content = files.contents.get(attachment.digest()).map_or(&[][..], |content| content);
            self.0.reserve(content.len() / 3 * 4 + 1024);
            self.file(options, attachment, content).raw(",");
        }
        if !text.trim().is_empty() {
            let kind = if options.api == Api::OpenAiResponses { "input_text" } else { "text" };
            self.raw(r#"{"type":"#).value(kind).raw(r#","text":"#).value(text).raw("},");
        }
        self.end_list("]")
    }

    fn file(&mut self, options: &DialectOptions, attachment: &Attachment, content: &[u8]) -> &mut Self {
        let url = data_url(attachment, content);
        match (options.api, attachment.is_pdf()) {
            (Api::Anthropic, is_pdf) => {
                self.raw(r#"{"type":"#).value(if is_pdf { "document" } else { "image" });
                self.raw(r#","source":{"type":"base64","media_type":"#).value(attachment.media_type());
                self.raw(r#","data":"#).plain_string(Base64Display::new(content, &BASE64_STANDARD)).raw("}}")
            }
            (Api::OpenAiChat, is_pdf) if !is_pdf || options.supports.pdf_as_image => {
                self.raw(r#"{"type":"image_url","image_url":{"url":"#).plain_string(url).raw("}}")
            }
            (Api::OpenAiChat, _) => {
                self.raw(r#"{"type":"file","file":{"filename":"#).value(PDF_NAME);
                self.raw(r#","file_data":"#).plain_string(url).raw("}}")
            }
            (Api::OpenAiResponses, false) => {
                self.raw(r#"{"type":"input_image","detail":"auto","image_url":"#).plain_string(url).raw("}")
            }
            (Api::OpenAiResponses, true) => {
                self.raw(r#"{"type":"input_file","filename":"#).value(PDF_NAME);
                self.raw(r#","file_data":"#).plain_string(url).raw("}")
            }
        }
    }

    /// A string with nothing to escape, which is not looked through for it.
    fn plain_string(&mut self, text: impl Display) -> &mut Self {
        write!(self.0, "\"{text}\"").expect("a vector takes every write");
        self
    }
}
