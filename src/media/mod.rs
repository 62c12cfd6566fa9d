//! Images and PDFs for a model to read.
//!
//! A journal refers to an [`Attachment`] by the hash of its content. The store keeps each content once, and it
//! is read again for each request, so a task that waits holds none of it.

mod attachment;
mod count;
mod documents;
mod format;
mod references;

pub use self::attachment::{Attachment, AttachmentError};
pub(crate) use self::attachment::{Contents, data_url};
pub(crate) use self::count::MediaCount;
pub(crate) use self::documents::{DocumentDigests, Documents, FileLog, digests_of, files, unless_edited};
pub(crate) use self::format::is_media;
pub(crate) use self::references::{AttachRoot, AttachTemplates, resolve};
