//! Images and pages, by which attachments are billed. Their bytes bound nothing.

use std::ops::{AddAssign, Sub};

use super::Attachment;

/// About what providers count for a page-sized image, and for a page with its text.
const LIKELY_IMAGE_TOKENS: u64 = 1200;
const LIKELY_PAGE_TOKENS: u64 = 2000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MediaCount {
    pub(crate) images: u64,
    pub(crate) pages: u64,
}

impl MediaCount {
    pub(crate) fn of<'a>(attachments: impl IntoIterator<Item = &'a Attachment>) -> Self {
        let mut count = Self::default();
        for attachment in attachments {
            count += Self { images: (!attachment.is_pdf()).into(), pages: attachment.pages().into() };
        }
        count
    }

    pub(crate) fn is_zero(self) -> bool {
        self == Self::default()
    }

    pub(crate) fn likely_tokens(self) -> u64 {
        self.images * LIKELY_IMAGE_TOKENS + self.pages * LIKELY_PAGE_TOKENS
    }
}

impl AddAssign for MediaCount {
    fn add_assign(&mut self, other: Self) {
        self.images += other.images;
        self.pages += other.pages;
    }
}

impl Sub for MediaCount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { images: self.images.saturating_sub(other.images), pages: self.pages.saturating_sub(other.pages) }
    }
}
