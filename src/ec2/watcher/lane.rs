//! The queues in which look-ups that use the same filter wait, and the calls that answer them.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use aws_sdk_ec2::types::Filter;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};
use tracing::Instrument;

use super::{
    Described, Watcher, filter_value,
    suspects::{Gates, Standing, Suspects},
};
use crate::ec2::{Class, Failure};

/// EC2's limit on the values of a call's filters.
const MOST_VALUES: usize = 200;
/// A call is overdue after this long, or after [`OVERDUE_FACTOR`] times as long as the lane's slow calls take.
const OVERDUE: Duration = Duration::from_secs(2);
const OVERDUE_FACTOR: u32 = 3;

/// The items that were found, and when the call that found them was sent.
pub(in crate::ec2) type Answer<T> = Result<(Vec<T>, Instant), Failure>;

pub(in crate::ec2) struct Lane<T> {
    watcher: Arc<Watcher>,
    suspects: Arc<Suspects>,
    gates: Arc<Gates>,
    filter: String,
    /// There is one for each [`Standing`], so that a value that fails its calls is in no call with sound ones.
    queues: [Mutex<Queue<T>>; 3],
    /// The parts of a queue's split calls together take one place in the queue for the budget.
    splitting: [tokio::sync::Mutex<()>; 3],
    /// How long the slowest of the recent calls took.
    slow_time: Mutex<Option<Duration>>,
}

struct Queue<T> {
    waiting: VecDeque<Waiter<T>>,
    is_served: bool,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), is_served: false }
    }
}

/// An overdue call and its parts have clones of the same waiter, and the first answer counts.
#[derive(Clone)]
struct Waiter<T> {
    value: String,
    answer: Arc<Mutex<Option<oneshot::Sender<Answer<T>>>>>,
    span: tracing::Span,
}

impl<T> Waiter<T> {
    fn is_waiting(&self) -> bool {
        self.answer.lock().as_ref().is_some_and(|answer| !answer.is_closed())
    }
}

impl<T: Described> Lane<T> {
    pub fn new(
        watcher: &Arc<Watcher>,
        suspects: &Arc<Suspects>,
        gates: &Arc<Gates>,
        filter: impl Into<String>,
    ) -> Arc<Self> {
        Arc::new(Self {
            watcher: watcher.clone(),
            suspects: suspects.clone(),
            gates: gates.clone(),
            filter: filter.into(),
            queues: Default::default(),
            splitting: Default::default(),
            slow_time: Mutex::default(),
        })
    }

    /// Returns the items with exactly this value, from a call that is sent after this one begins.
    pub async fn look(self: &Arc<Self>, value: &str, is_urgent: bool) -> Answer<T> {
        let (answer, answered) = oneshot::channel();
        let answer = Arc::new(Mutex::new(Some(answer)));
        let waiter = Waiter { value: value.to_owned(), answer, span: tracing::Span::current() };
        let standing =
            if T::ONE_VALUE_CAN_FAIL_ALL { self.suspects.standing(value) } else { Standing::Sound };
        {
            let mut queue = self.queues[standing as usize].lock();
            if is_urgent {
                queue.waiting.push_front(waiter);
            } else {
                queue.waiting.push_back(waiter);
            }
            if !std::mem::replace(&mut queue.is_served, true) {
                tokio::spawn(self.clone().serve(standing));
            }
        }
        answered.await.unwrap_or_else(|_| Err(Failure::abandoned(T::ACTION.name)))
    }

    async fn turn(&self, standing: Standing) {
        let _gate = self.gates.pass(&self.watcher.budget, standing).await;
        self.watcher.budget.turn().await;
    }

    async fn serve(self: Arc<Self>, standing: Standing) {
        loop {
            self.turn(standing).await;
            let mut queue = self.queues[standing as usize].lock();
            queue.waiting.retain(Waiter::is_waiting);
            let count = queue.waiting.len().min(MOST_VALUES);
            let batch: Vec<_> = queue.waiting.drain(..count).collect();
            if let Some(span) = batch.first().map(|first| first.span.clone()) {
                // The call runs in a task of its own, so that one that hangs delays no later one.
                tokio::spawn(self.clone().answer(batch, standing).instrument(span));
            }
            if queue.waiting.is_empty() {
                *queue = Queue::default();
                return;
            }
        }
    }

    async fn answer(self: Arc<Self>, batch: Vec<Waiter<T>>, standing: Standing) {
        let mut values: Vec<_> = batch.iter().map(|waiter| filter_value(&waiter.value)).collect();
        values.sort();
        values.dedup();
        let lower = &values[..values.len() / 2];
        let split = || {
            let halves: (Vec<_>, _) =
                batch.iter().cloned().partition(|waiter| lower.contains(&filter_value(&waiter.value)));
            [halves.0, halves.1].into_iter().for_each(|half| self.answer_part(half, standing));
        };
        let only = batch.first().filter(|_| lower.is_empty() && T::ONE_VALUE_CAN_FAIL_ALL);
        let (mut read, mut is_split) = (pin!(self.read(values.clone())), false);
        let result = match tokio::time::timeout(self.patience(), &mut read).await {
            Ok(result) => result,
            // One value may be making the call hang. It goes on all the same, in case it is only slow.
            Err(_) => {
                is_split = only.is_none();
                only.map_or_else(split, |waiter| self.suspects.strike(&waiter.value));
                read.await
            }
        };
        match (&result, only) {
            (Err(failure), Some(waiter)) => self.suspects.record(&waiter.value, Some(failure)),
            (Err(_), None) if is_split => return,
            (Err(failure), None) if !lower.is_empty() && Self::may_be_one_value(failure) => return split(),
            (Err(_), None) => {}
            (Ok(_), _) => batch.iter().for_each(|waiter| self.suspects.record(&waiter.value, None)),
        }
        for Waiter { value, answer, .. } in &batch {
            let own = result.as_ref().map(|(items, sent)| (self.matching(items, value), *sent));
            // A waiter that has left needs no answer.
            drop(answer.lock().take().map(|answer| answer.send(own.map_err(Failure::clone))));
        }
    }

    fn may_be_one_value(failure: &Failure) -> bool {
        failure.class == Class::Refused || (failure.class == Class::Unknown && T::ONE_VALUE_CAN_FAIL_ALL)
    }

    /// Returns the time after which a call is overdue. A search by tag is always slow in a large account, so
    /// it is measured only against earlier ones.
    fn patience(&self) -> Duration {
        match *self.slow_time.lock() {
            _ if !T::ONE_VALUE_CAN_FAIL_ALL => Duration::MAX,
            Some(slow) => OVERDUE.max(slow * OVERDUE_FACTOR),
            None if self.filter.starts_with("tag") => Duration::MAX,
            None => OVERDUE,
        }
    }

    fn answer_part(self: &Arc<Self>, mut part: Vec<Waiter<T>>, standing: Standing) {
        let lane = self.clone();
        let answer = async move {
            let place = lane.splitting[standing as usize].lock().await;
            for gone in part.extract_if(.., |waiter| !waiter.is_waiting()) {
                // It left before its call was narrowed down, so its retry could fail the sound ones again.
                if gone.answer.lock().take().is_some() && T::ONE_VALUE_CAN_FAIL_ALL {
                    lane.suspects.strike(&gone.value);
                }
            }
            if !part.is_empty() {
                lane.turn(standing).await;
                drop(place);
                lane.clone().answer(part, standing).await;
            }
        };
        tokio::spawn(answer.in_current_span());
    }

    async fn read(&self, values: Vec<String>) -> Answer<T> {
        let filter = Filter::builder().name(&self.filter).set_values(Some(values)).build();
        let sent = Instant::now();
        let items = self.watcher.read_all(Some(filter)).await?;
        let mut slow_time = self.slow_time.lock();
        *slow_time = Some(sent.elapsed().max(slow_time.unwrap_or_default().mul_f64(0.9)));
        Ok((items, sent))
    }

    pub fn matching(&self, items: &[T], value: &str) -> Vec<T> {
        items.iter().filter(|item| item.value_of(&self.filter) == Some(value)).cloned().collect()
    }
}
