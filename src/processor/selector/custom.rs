//! Selectors that an application writes, which choose for one event at a time.

use serde::Deserialize;

use super::{BatchSelector, Partitioning, Selection, share_out};
use crate::config::{Build, Validator};
use crate::event::{Batch, BoxError, EventRef};
use crate::lifecycle::call;

/// Chooses the channels of each of a source's events.
///
/// It runs on the source's thread, so it must not block. An event becomes a dead letter, and the rest
/// go on, if the selector fails or panics on it, gives it no channel, or names one that the source
/// does not have.
///
/// A closure is a selector, for [`Route::select`](crate::Route::select) and
/// [`Types::selector_fn`](crate::Types::selector_fn).
///
/// ```
/// use flumix::processor::{Choice, Selector};
/// use flumix::{BoxError, Route, event::EventRef};
///
/// struct BySize(usize);
///
/// impl Selector for BySize {
///     fn select(&mut self, event: EventRef, to: &mut Choice) -> Result<(), BoxError> {
///         to.add(if event.body().len() > self.0 { "large" } else { "small" });
///         Ok(())
///     }
///
///     fn partitioning(&self) -> Option<String> {
///         Some(format!("by size, version 1, at {}", self.0))
///     }
/// }
///
/// let route = Route::select(["small", "large"], BySize(4096));
/// ```
pub trait Selector: Send + 'static {
    /// Adds the event's channels to `to`.
    fn select(&mut self, event: EventRef<'_>, to: &mut Choice<'_>) -> Result<(), BoxError>;

    /// Promises that the choice depends on the event alone, and names the rule. The text must change
    /// whenever the rule or one of its settings does.
    ///
    /// It matters between a source that can read again and several durable channels. After a crash,
    /// a channel whose [mark](crate::event::Mark) is past an event is skipped, which is right only if
    /// the event goes where it went before. So without this promise no marks are stored: nothing is
    /// lost, and a crash repeats the events since the source's own saved position.
    fn partitioning(&self) -> Option<String> {
        None
    }
}

impl<F: FnMut(EventRef<'_>, &mut Choice<'_>) + Send + 'static> Selector for F {
    fn select(&mut self, event: EventRef<'_>, to: &mut Choice<'_>) -> Result<(), BoxError> {
        self(event, to);
        Ok(())
    }
}

impl<S: Selector> Build<Box<dyn Selector>> for S {
    fn build(self, _: &mut Validator<'_>) -> Box<dyn Selector> {
        Box::new(self)
    }
}

/// The channels that a [`Selector`] has chosen for one event.
#[derive(Debug)]
pub struct Choice<'a> {
    channels: &'a [String],
    /// Each chosen channel's place, and whether it is required.
    chosen: Vec<(usize, bool)>,
    unknown: Option<String>,
    is_discarded: bool,
}

impl<'a> Choice<'a> {
    /// A choice among `channels` with none chosen yet, to test a selector with.
    pub fn among(channels: &'a [String]) -> Self {
        Self { channels, chosen: Vec::new(), unknown: None, is_discarded: false }
    }

    /// The names of all the source's channels.
    pub fn channels(&self) -> &'a [String] {
        self.channels
    }

    /// The names of the channels that are chosen so far.
    pub fn chosen(&self) -> impl Iterator<Item = &str> {
        self.chosen.iter().map(|&(channel, _)| &*self.channels[channel])
    }

    /// Sends the event to this channel. The source waits while it is full.
    pub fn add(&mut self, channel: &str) {
        self.choose(channel, true);
    }

    /// Sends the event to this channel if it has room. A miss counts in `events.optionalDropped`.
    pub fn add_optional(&mut self, channel: &str) {
        self.choose(channel, false);
    }

    /// Filters the event out if it gets no channel, rather than set it aside.
    pub fn discard(&mut self) {
        self.is_discarded = true;
    }

    fn choose(&mut self, name: &str, required: bool) {
        let Some(channel) = self.channels.iter().position(|known| known == name) else {
            self.unknown = Some(name.to_owned());
            return;
        };
        match self.chosen.iter_mut().find(|(known, _)| *known == channel) {
            Some((_, is_required)) => *is_required |= required,
            None => self.chosen.push((channel, required)),
        }
    }

    /// Has `selector` choose anew, for `event`. An error is the reason to set it aside.
    fn ask(&mut self, selector: &mut dyn Selector, event: EventRef<'_>) -> Result<(), String> {
        self.chosen.clear();
        self.unknown = None;
        self.is_discarded = false;
        call(|| selector.select(event, self))
            .map_err(|failure| format!("the selector failed: {failure}"))?;
        match &self.unknown {
            Some(name) => {
                Err(format!("the selector chose {name:?}, which is no channel of this source"))
            }
            None if self.chosen.is_empty() && !self.is_discarded => {
                Err("the selector chose no channel".to_owned())
            }
            None => Ok(()),
        }
    }
}

/// Shares batches out by a [`Selector`].
pub(crate) struct PerEvent {
    selector: Box<dyn Selector>,
    /// Asked for once, so that a panic in it stops the start and not the processor.
    rule: Option<String>,
    channels: Vec<String>,
}

impl PerEvent {
    pub(crate) fn boxed(selector: Box<dyn Selector>) -> Box<dyn BatchSelector> {
        Box::new(Self { rule: selector.partitioning(), selector, channels: Vec::new() })
    }
}

impl BatchSelector for PerEvent {
    fn bind(&mut self, channels: &[String], _: &mut Validator<'_>) {
        self.channels = channels.to_vec();
    }

    fn select(&mut self, batch: &Batch, _: bool) -> Selection {
        let outputs =
            Vec::from_iter((0..self.channels.len()).flat_map(|it| [(it, false), (it, true)]));
        let mut chosen = vec![Vec::new(); outputs.len()];
        let (mut selection, mut choice) = (Selection::default(), Choice::among(&self.channels));
        for (index, event) in batch.iter().enumerate() {
            if let Err(reason) = choice.ask(&mut *self.selector, event) {
                selection.faults.blame(index, reason);
                choice.chosen.clear();
            }
            if choice.chosen.is_empty() {
                selection.unmapped.push(index);
            }
            for &(channel, required) in &choice.chosen {
                chosen[2 * channel + usize::from(required)].push(index);
            }
        }
        Selection { shares: share_out(batch, &outputs, &chosen), ..selection }
    }

    fn partitioning(&self) -> Partitioning {
        self.rule.as_ref().map_or(Partitioning::Unknown, |it| Partitioning::By(format!("{it:?}")))
    }

    fn is_optional(&self, _: usize) -> bool {
        false
    }
}

/// The settings of a [`Selector`] that a config names.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Configured<S>(S);

impl<S: Build<Box<dyn Selector>>> Build<Box<dyn BatchSelector>> for Configured<S> {
    fn build(self, validator: &mut Validator<'_>) -> Box<dyn BatchSelector> {
        PerEvent::boxed(self.0.build(validator))
    }
}
