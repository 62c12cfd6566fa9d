//! CSV and TSV, with whichever separator fits.

use std::io::{self, Read};

use super::records::{Next, Records, Syntax};
use super::{Medium, Record, SAMPLE_ROWS, Table, Wanted, header, quoting};
use crate::job::data::tasks::{Options, Sink, TaskFile};

const SAMPLE_BYTES: u64 = 64 << 10;

/// Reads with the first of `separators` that fits best.
pub(in crate::job::data::tasks) fn read(
    file: &TaskFile,
    separators: &[u8],
    options: &Options,
    wanted: &[String],
    sink: &mut Sink<'_>,
) -> io::Result<()> {
    let wanted = Wanted { fields: wanted, id: sink.ids.field() };
    let names = options.columns.as_deref();
    let mut start = Vec::new();
    file.text()?.take(SAMPLE_BYTES).read_to_end(&mut start)?;

    let mut layouts = Vec::new();
    for &separator in separators {
        let syntax = Syntax { separator, has_quoting: options.quoting.unwrap_or(true) };
        layouts.push(Layout::new(&start, syntax, names, wanted)?);
    }
    // Reversed, because `max_by_key` takes the last of equals.
    let Some(mut layout) = layouts.into_iter().rev().max_by_key(|layout| layout.score(names, wanted)) else {
        return Ok(());
    };
    let is_undecided = layout.syntax.separator == b'\t' && options.quoting.is_none();
    if is_undecided && !quoting::detect(file, layout.header().map(|header| header.line), sink)? {
        layout = Layout::new(&start, Syntax { has_quoting: false, ..layout.syntax }, names, wanted)?;
    }
    sink.ids.read_as_cells(layout.ids(names, wanted));

    let mut table = Table::new(Medium::Text, &layout.sample, names, wanted).map_err(io::Error::other)?;
    let mut records = Records::new(file.text()?, layout.syntax);
    loop {
        match records.read()? {
            Next::Record(record, _) => {
                if table.push(record, sink).is_break() {
                    return Ok(());
                }
            }
            Next::Broken { line, problem } => {
                sink.last_row(line, problem);
                return Ok(());
            }
            Next::End => return Ok(()),
        }
    }
}

/// How the start of a table reads with one syntax.
struct Layout {
    syntax: Syntax,
    /// The first records that are not blank.
    sample: Vec<Record>,
    header_position: Option<usize>,
}

/// Compared field by field, in this order. The greater is the likelier.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    wanted_columns: usize,
    filled_columns: usize,
    rows_fit: bool,
}

impl Layout {
    fn new(start: &[u8], syntax: Syntax, names: Option<&[String]>, wanted: Wanted<'_>) -> io::Result<Self> {
        let mut records = Records::new(start, syntax);
        let mut sample = Vec::new();
        while sample.len() < SAMPLE_ROWS
            && let Next::Record(record, _) = records.read()?
        {
            if !record.is_blank() {
                sample.push(record);
            }
        }
        let header_position = if names.is_some() { None } else { header::find(&sample, wanted) };
        Ok(Self { syntax, sample, header_position })
    }

    fn header(&self) -> Option<&Record> {
        self.sample.get(self.header_position?)
    }

    fn rows(&self) -> &[Record] {
        &self.sample[self.header_position.map_or(0, |position| position + 1)..]
    }

    fn score(&self, names: Option<&[String]>, wanted: Wanted<'_>) -> Score {
        let fits = |width| self.rows().iter().all(|row| row.cells.len() <= width && row.problem.is_none());
        match (self.header(), names) {
            (Some(header), _) => Score {
                wanted_columns: wanted.count_with_id(header),
                filled_columns: header.count_filled(),
                rows_fit: fits(header.cells.len()),
            },
            (None, Some(names)) => {
                let narrowest = self.rows().iter().map(|row| row.cells.len()).min().unwrap_or(usize::MAX);
                Score { wanted_columns: 0, filled_columns: narrowest.min(names.len()), rows_fit: fits(names.len()) }
            }
            (None, None) => Score::default(),
        }
    }

    /// The sample's cells in the column of the id.
    fn ids(&self, names: Option<&[String]>, wanted: Wanted<'_>) -> impl Iterator<Item = &str> {
        let names = match self.header() {
            Some(header) => header.texts(),
            None => names.unwrap_or_default().to_vec(),
        };
        let position = wanted.columns(&names).unwrap_or_default().iter().position(|column| column == wanted.id);
        let rows = self.rows().iter().filter(move |row| row.texts() != names);
        rows.filter_map(move |row| row.cells.get(position?)?.value.as_str())
    }
}
