//! Which attachments a model takes, and the most tokens that it may count for them.

use std::sync::Arc;

use super::Model;
use crate::media::{Attachment, MediaCount};
use crate::usage::{Usage, Usd};

/// For an image or a page at a model whose bound is not known. It is above that of every model in the table.
const UNKNOWN_BOUND: u64 = 60_000;

impl Model {
    /// Sets the most tokens that one image can count for, which is what a budget reserves for it.
    pub fn max_image_tokens(mut self, tokens: u64) -> Self {
        Arc::make_mut(&mut self.capabilities).images |= self.facts.lacks_images();
        Arc::make_mut(&mut self.facts).max_image_tokens = Some(tokens);
        self
    }

    /// The same for one page of a PDF, with its text.
    pub fn max_page_tokens(mut self, tokens: u64) -> Self {
        Arc::make_mut(&mut self.capabilities).pdfs |= self.facts.lacks_pdfs();
        Arc::make_mut(&mut self.facts).max_page_tokens = Some(tokens);
        self
    }

    pub(crate) fn media_token_bound(&self, media: MediaCount) -> u64 {
        let images = media.images.saturating_mul(self.facts.max_image_tokens.unwrap_or(UNKNOWN_BOUND));
        images.saturating_add(media.pages.saturating_mul(self.facts.max_page_tokens.unwrap_or(UNKNOWN_BOUND)))
    }

    /// The key that would give the bound for an attachment, if that is not known.
    pub(crate) fn missing_bound(&self, attachment: &Attachment) -> Option<&'static str> {
        let (key, bound) = if attachment.is_pdf() {
            ("max_page_tokens", self.facts.max_page_tokens)
        } else {
            ("max_image_tokens", self.facts.max_image_tokens)
        };
        bound.is_none().then_some(key)
    }

    /// Fails if the attachment costs money at this model, and nothing says how much. No budget could then hold.
    pub(crate) fn check_bound(&self, attachment: &Attachment) -> Result<(), String> {
        let is_free = self.price.is_none_or(|price| price.of(&Usage::new(1_000_000, 0)) == Usd::ZERO);
        match self.missing_bound(attachment) {
            Some(key) if !is_free => Err(format!(
                "a budget needs to know what {attachment} can cost; set `{key}` in [models.\"{}\"]",
                self.name
            )),
            _ => Ok(()),
        }
    }

    /// Fails if the model is known to refuse the attachment, or its client would leave it out.
    pub(crate) fn check_attachment(&self, attachment: &Attachment) -> Result<(), String> {
        let refused = |why: &str| Err(format!("{} cannot take {attachment}: {why}", self.name));
        if !self.client.takes_attachments() {
            return refused("its client does not say that it `takes_attachments`");
        }
        let supports = &self.capabilities;
        let is_pdf = attachment.is_pdf();
        let (is_taken, kind) = if is_pdf { (supports.pdfs, "pdfs") } else { (supports.images, "images") };
        if !is_taken {
            let bound = self.missing_bound(attachment).map(|key| format!(" and `{key}`")).unwrap_or_default();
            return refused(&format!(
                "it is not known to take such input; if it does, set `supports.{kind}`{bound} for it"
            ));
        }
        if let Some(pages) = supports.max_pdf_pages.filter(|&most| attachment.pages() > most) {
            return refused(&format!("a PDF may have {pages} pages"));
        }
        if let Some(bytes) = supports.max_image_bytes.filter(|&most| !is_pdf && attachment.bytes() > most) {
            return refused(&format!("an image may have {} MB", bytes as f64 / 1e6));
        }
        if let Some(side) = supports.max_image_side.filter(|&most| attachment.longest_side() > most) {
            return refused(&format!("an image may have {side} pixels a side"));
        }
        Ok(())
    }
}
