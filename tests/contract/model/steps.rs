//! What a run can do next.

use fastrand::Rng;

use super::components::SinkState;
use super::topology::{Edit, SinkId, Topology, is_intercepted};

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// Queues requests for a source. They are sent one after another, beside the later steps.
    Send(usize, Vec<Request>),
    /// Lets the sends get as far as they can.
    Pause,
    SetSink(SinkId, SinkState),
    /// Has every source whose channels and sinks are healthy get events through.
    CheckHealthyFlows,
    Reload(Vec<Edit>),
    /// Stops the agent, and starts another on the same state.
    Restart,
    /// Starts another agent on the files as they are at this moment.
    Crash,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    /// `send_batch` with this many events.
    Batch(usize),
    /// The same, and the interceptor panics on the first event.
    PoisonedBatch(usize),
    /// `send_timeout` with this many events.
    TimedBatch(usize),
    /// This many calls of `send`, all at once.
    Singles(usize),
}

impl Request {
    fn random(rng: &mut Rng, source: usize) -> Self {
        let events = rng.choice([1, 5, 12, 60]).unwrap();
        match rng.u8(..8) {
            0 if is_intercepted(source) => Self::PoisonedBatch(events),
            1 => Self::TimedBatch(events),
            2 | 3 => Self::Singles(events),
            _ => Self::Batch(events),
        }
    }
}

/// One step, or several that belong together.
pub(super) fn random(rng: &mut Rng, topology: &Topology) -> Vec<Step> {
    let sink = rng.choice(topology.possible_sinks()).unwrap();
    let source = *rng.choice(topology.sources.keys()).unwrap();
    let step = match rng.u8(..100) {
        0..35 => {
            let requests = (0..rng.usize(1..=6)).map(|_| Request::random(rng, source));
            Step::Send(source, requests.collect())
        }
        35..47 => return under_backpressure(rng, topology, source),
        47..50 => Step::SetSink(sink, SinkState::Hanging),
        50..52 => Step::SetSink(sink, SinkState::Failing),
        52..54 => Step::SetSink(sink, SinkState::PanicsOnce),
        54..64 => Step::SetSink(sink, SinkState::Healthy),
        64..74 => Step::CheckHealthyFlows,
        74..94 => Step::Reload((0..rng.usize(1..=3)).map(|_| topology.random_edit(rng)).collect()),
        94..98 => Step::Restart,
        _ => Step::Crash,
    };
    vec![step]
}

/// Stalls a channel of `source` and fills it, and then does something that is hard in that state.
/// Single steps would seldom fall into this order.
fn under_backpressure(rng: &mut Rng, topology: &Topology, source: usize) -> Vec<Step> {
    let channel = *rng.choice(&topology.sources[&source].required).unwrap();
    let sinks = Vec::from_iter(topology.sinks.keys().copied().filter(|sink| sink.0 == channel));
    let (stall, recover) = if rng.u8(..4) == 0 {
        let set = |state| sinks.iter().map(move |sink| Step::SetSink(*sink, state));
        (set(SinkState::Hanging).collect(), set(SinkState::Healthy).collect())
    } else {
        let remove = Step::Reload(sinks.iter().copied().map(Edit::RemoveSink).collect());
        (vec![remove], vec![Step::Reload(vec![Edit::random_sink(rng, SinkId(channel, 0))])])
    };
    let fill = vec![Step::Send(source, vec![Request::Batch(60); 4]), Step::Pause];
    let new_store = Step::Reload(vec![Edit::random_store(rng, channel)]);
    let new_route = Step::Reload(vec![topology.random_route(rng, source)]);
    let strain = match rng.u8(..7) {
        0 | 1 => vec![Step::CheckHealthyFlows],
        2 => vec![new_route, Step::CheckHealthyFlows],
        3 | 4 => vec![new_store, Step::Crash],
        5 => vec![new_store, Step::Restart],
        _ => vec![new_store],
    };
    [stall, fill, strain, recover].concat()
}
