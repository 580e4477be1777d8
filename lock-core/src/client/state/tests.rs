use std::time::Duration;

use super::{Event, Next, State};

/// A row for each event and a column for each state. `.` is no change. After the new state comes
/// the op that is called for: `+c` check, `+r` release, `+a` the same again. `!` wakes the caller.
const TABLE: &str = "
    event        Unsent       Sent         Waiting      Held         Confirming   Abandoned Releasing Gone
    Send         Sent         .            .            Confirming   .            Releasing .         .
    Abandon      Gone!        Abandoned+r! Abandoned+r! Abandoned+r! Abandoned+r! .         .         .
    Recheck      .            .+c          .+c          .+c          .+c          .         .         .
    Oldest       .            .            Waiting!     .            .            .         .         .
    Pushed       Held!        Held!        Held!        .            .            .         .         .
    Outage       Gone!        .            .            .            .            .         .         .
    LeaseEnded   Gone!        Gone!        Gone!        Gone!        Gone!        Gone!     Gone!     .
    Granted      Held!        Held!        Held!        .            Held         .+r       .+r       .
    Queued       Waiting!     Waiting!     .!           .            Abandoned+r! .+r       .+r       .
    Absent       Gone!        Gone!        Gone!        Gone!        Gone!        Gone!     Gone!     .
    NotCreated   .+a          Unsent+a     .+a          .+a          .+a          Gone!     Gone!     .
    CreateFailed Abandoned+r! Abandoned+r! Abandoned+r! .            .            .+r       .+r       .
    Unanswered   .+a          .+a          .+a          .+a          .+a          .+r       .+r       .
";

const STATES: [State; 8] = [
    State::Unsent,
    State::Sent,
    State::Waiting { recheck: None },
    State::Held(7),
    State::Confirming(7),
    State::Abandoned,
    State::Releasing,
    State::Gone,
];

const EVENTS: [Event; 13] = [
    Event::Send,
    Event::Abandon,
    Event::Recheck,
    Event::Oldest(Duration::from_secs(1)),
    Event::Pushed(8),
    Event::Outage,
    Event::LeaseEnded,
    Event::Granted(8),
    Event::Queued(None),
    Event::Absent,
    Event::NotCreated,
    Event::CreateFailed,
    Event::Unanswered,
];

fn variant(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

fn transition(before: State, event: Event) -> String {
    let (after, next) = before.on(event);
    let state = if after == before { ".".into() } else { variant(after) };
    let next = match next {
        Next::Nothing => "",
        Next::Check => "+c",
        Next::Release => "+r",
        Next::Repeat => "+a",
    };
    format!("{state}{next}{}", if after.is_news(before, event) { "!" } else { "" })
}

#[test]
fn every_state_meets_every_event_as_the_table_says() {
    let rows: Vec<Vec<_>> =
        TABLE.trim().lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[0][1..], STATES.map(variant));
    assert_eq!(rows.len(), 1 + EVENTS.len());
    for (row, event) in rows[1..].iter().zip(EVENTS) {
        assert_eq!(row[0], variant(event));
        assert_eq!(row[1..], STATES.map(|state| transition(state, event)), "{event:?}");
    }
}

#[test]
fn an_entry_that_is_over_never_comes_back() {
    for state in STATES.into_iter().filter(|state| state.is_over()) {
        assert!(EVENTS.iter().all(|event| state.on(*event).0.is_over()), "{state:?}");
    }
}

#[test]
fn a_grant_keeps_its_first_number() {
    for state in STATES.into_iter().filter(|state| state.holds()) {
        for event in EVENTS {
            let (after, _) = state.on(event);
            let kept = matches!(after, State::Held(7) | State::Confirming(7));
            assert!(kept || after.is_over(), "{state:?} and {event:?} give {after:?}");
        }
    }
}
