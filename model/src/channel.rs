//! The channel from a connector to the engine, bounded in bytes.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Error, Event, Result, Unreadable};

const UNIT: usize = 1024;

pub fn event_channel(budget_bytes: usize) -> (EventSender, EventReceiver) {
    let units = u32::try_from(budget_bytes / UNIT).unwrap_or(u32::MAX).max(1);
    let (sender, receiver) = mpsc::unbounded_channel();
    (
        EventSender { sender, budget: Arc::new(Semaphore::new(units as usize)), units },
        EventReceiver { receiver, large: None },
    )
}

struct Sent {
    event: Event,
    share: OwnedSemaphorePermit,
    /// It has all of the budget.
    is_large: bool,
}

pub struct EventSender {
    sender: mpsc::UnboundedSender<Sent>,
    budget: Arc<Semaphore>,
    units: u32,
}

impl EventSender {
    /// Waits until the event fits the memory budget. One that is larger than the whole budget waits until the channel is
    /// empty, and then until the receiver is done with it, so that no second one is read meanwhile.
    pub async fn send(&self, event: Event) -> Result<()> {
        let bytes = match &event {
            Event::Changes(changes) => changes.memory_bytes(),
            Event::Cascade(cascade) => cascade.memory_bytes(),
            Event::Shadow(shadow) => shadow.memory_bytes(),
            Event::Unreadable { records, .. } => records.iter().map(Unreadable::memory_bytes).sum(),
            _ => 0,
        };
        let units = u32::try_from(bytes / UNIT).unwrap_or(u32::MAX).clamp(1, self.units);
        let stopped = || Error::transient("the pipeline stopped reading the log");
        let share = self.budget.clone().acquire_many_owned(units).await.map_err(|_| stopped())?;
        let is_large = bytes / UNIT > self.units as usize;
        self.sender.send(Sent { event, share, is_large }).map_err(|_| stopped())?;
        if is_large { self.budget.acquire().await.map(drop).map_err(|_| stopped()) } else { Ok(()) }
    }

    /// The size at which a connector should send a batch, and about the most it should hold back for all tables.
    pub fn batch_bytes(&self) -> usize {
        (self.units as usize * UNIT / 4).min(2 << 20)
    }
}

pub struct EventReceiver {
    receiver: mpsc::UnboundedReceiver<Sent>,
    /// The share of the last event if it was large, until the next is asked for.
    large: Option<OwnedSemaphorePermit>,
}

impl EventReceiver {
    /// `None` once the connector has stopped. Safe to cancel.
    pub async fn recv(&mut self) -> Option<Event> {
        self.large = None;
        let Sent { event, share, is_large } = self.receiver.recv().await?;
        self.large = is_large.then_some(share);
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;
    use crate::{TableId, TableRef};

    fn poll<T>(future: impl Future<Output = T>) -> Poll<T> {
        pin!(future).poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn only_the_sender_of_an_event_over_the_budget_waits_until_the_next_is_asked_for() {
        let event = |bytes| Event::Unreadable {
            table: TableRef { id: TableId(1), generation: 1 },
            records: vec![Unreadable { place: String::new(), text: "x".repeat(bytes), reason: String::new() }],
        };
        let (sender, mut receiver) = event_channel(8 << 10);
        assert!(poll(sender.send(event(4 << 10))).is_ready() && poll(receiver.recv()).is_ready());
        let mut large = pin!(sender.send(event(16 << 10)));
        assert!(poll(large.as_mut()).is_pending() && poll(receiver.recv()).is_ready());
        assert!(poll(large.as_mut()).is_pending() && poll(receiver.recv()).is_pending());
        assert!(matches!(poll(large), Poll::Ready(Ok(()))));
    }
}
