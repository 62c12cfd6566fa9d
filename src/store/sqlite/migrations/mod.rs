//! The steps from each format to the next. They all run in one transaction, and a released one is never changed.

mod identity;
mod v3;

use super::{Db, FileError};

const SCHEMAS: [&str; 3] = [include_str!("v1.sql"), include_str!("v2.sql"), include_str!("v3.sql")];

pub(crate) const VERSION: usize = SCHEMAS.len();

/// Takes a file from the format `from`, which is zero for an empty one, to the current format.
pub(super) fn migrate(db: &Db, from: usize) -> Result<(), FileError> {
    db.check("SELECT * FROM pragma_integrity_check")?;
    for (version, schema) in (1..).zip(SCHEMAS).skip(from) {
        db.execute_batch(schema)?;
        if version == 3 {
            v3::move_contents(db, from)?;
        }
    }
    Ok(())
}
