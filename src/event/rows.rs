//! Headers that differ from event to event, packed so that adding one allocates nothing.

use super::batch::offset;

/// One row of headers for each event. Events past the last row have none.
#[derive(Debug, Default)]
pub(crate) struct HeaderRows {
    /// Names and values, back to back. Equal fields may point at the same text.
    text: String,
    fields: Vec<Field>,
    /// The index of each row's first field.
    rows: Vec<u32>,
}

/// A name at `start..split` of the text, and its value at `split..end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    start: u32,
    split: u32,
    end: u32,
}

impl HeaderRows {
    pub(super) fn with_capacity(rows: usize, fields: usize, text: usize) -> Self {
        Self {
            text: String::with_capacity(text),
            fields: Vec::with_capacity(fields),
            rows: Vec::with_capacity(rows),
        }
    }

    /// A writer for the row of event `index`. Rows must be written in order.
    pub(crate) fn writer(&mut self, index: usize) -> HeaderWriter<'_> {
        HeaderWriter { rows: self, index }
    }

    pub(super) fn row(&self, index: usize) -> impl Iterator<Item = (&str, &str)> + Clone {
        let first = |row| self.rows.get(row).map_or(self.fields.len(), |&field| field as usize);
        self.fields[first(index)..first(index + 1)].iter().map(|field| {
            let [start, split, end] = [field.start, field.split, field.end].map(|at| at as usize);
            (&self.text[start..split], &self.text[split..end])
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    pub(super) fn text_len(&self) -> usize {
        self.text.len()
    }

    pub(super) fn weight(&self) -> usize {
        self.text.capacity()
            + size_of::<Field>() * self.fields.capacity()
            + 4 * self.rows.capacity()
    }
}

/// Gives headers to one event of a batch that is being built or annotated.
#[derive(Debug)]
pub struct HeaderWriter<'a> {
    rows: &'a mut HeaderRows,
    index: usize,
}

impl HeaderWriter<'_> {
    /// Sets a header, replacing one of the same name.
    pub fn set(&mut self, name: &str, value: &str) -> &mut Self {
        let earlier = self.rows.row(self.index).position(|(key, _)| key == name);
        if let Some(position) = earlier {
            self.rows.fields.remove(self.rows.rows[self.index] as usize + position);
        }
        self.append(name, value)
    }

    /// Sets a header that the event is known not to have, which saves the search.
    #[inline(always)]
    pub(crate) fn append(&mut self, name: &str, value: &str) -> &mut Self {
        let field = self.store(name, value);
        self.append_stored(field);
        self
    }

    /// Keeps a header's text in the batch, so that any number of its events can share it.
    #[inline(always)]
    pub(crate) fn store(&mut self, name: &str, value: &str) -> Field {
        let text = &mut self.rows.text;
        let start = offset(text.len());
        text.push_str(name);
        let split = offset(text.len());
        text.push_str(value);
        Field { start, split, end: offset(text.len()) }
    }

    /// Like [`append`](Self::append), for a header that was stored in this very batch.
    #[inline(always)]
    pub(crate) fn append_stored(&mut self, field: Field) {
        let HeaderRows { fields, rows, .. } = &mut *self.rows;
        if rows.len() == self.index {
            rows.push(offset(fields.len()));
        } else if rows.len() < self.index {
            rows.resize(self.index + 1, offset(fields.len()));
        }
        fields.push(field);
    }

    pub(crate) fn append_all<'h>(&mut self, headers: impl Iterator<Item = (&'h str, &'h str)>) {
        for (name, value) in headers {
            self.append(name, value);
        }
    }
}
