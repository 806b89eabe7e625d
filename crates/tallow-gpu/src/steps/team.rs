//! Sharing a group's lanes out among items, such as rows, so that short ones and long ones both keep it busy.

use crate::language::{LANES, Value, Variable, barrier, repeat_while, shared, when};
use crate::launch::Launch;

/// The lanes that work on one item.
#[derive(Clone, Copy, Hash)]
pub(super) struct Team {
    /// A power of two.
    pub size: Value,
    items: Value,
    teams_per_group: Value,
    /// Where in a lane's number are the bits that tell members apart, and those that tell teams apart.
    member_shift: Value,
    team_shift: Value,
}

/// Which lanes should be next to each other, because what they read is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Neighbours {
    Members,
    Teams,
}

/// The smallest team that has a member for each of `count`, or else a whole group.
pub(super) fn team_for(count: usize) -> usize {
    count.next_power_of_two().min(LANES as usize)
}

impl Team {
    /// Teams of `size` for `items`, and the number of groups that they take.
    pub fn new(launch: &mut Launch, items: usize, size: usize, neighbours: Neighbours) -> (Team, usize) {
        let teams_per_group = LANES as usize / size;
        let [member_shift, team_shift] = match neighbours {
            Neighbours::Members => [0, size.ilog2()],
            Neighbours::Teams => [teams_per_group.ilog2(), 0],
        }
        .map(|shift| launch.size(shift as usize));
        let groups = items.div_ceil(teams_per_group);
        let [size, items, teams_per_group] = [size, items, teams_per_group].map(|size| launch.size(size));
        (Team { size, items, teams_per_group, member_shift, team_shift }, groups)
    }

    pub fn member(self) -> Value {
        (Value::LANE >> self.member_shift) & (self.size - 1)
    }

    /// This team's item, and whether it really has one. A team to spare repeats the last item, since it must
    /// still reach the barriers, and stores nothing.
    pub fn item(self) -> (Value, Value) {
        let item = Value::GROUP * self.teams_per_group
            + ((Value::LANE >> self.team_shift) & (self.teams_per_group - 1));
        (item.min(self.items - 1), item.lt(self.items))
    }

    /// Folds the members' values pairwise, and gives each of them the total.
    pub fn total(self, own: Value, combine: impl Fn(Value, Value) -> Value) -> Value {
        let (values, member, half) = (shared(own.ty, LANES), self.member(), Variable::new(self.size >> 1));
        values.store(Value::LANE, own);
        barrier();
        let halve = || {
            let distance = half.get();
            when(member.lt(distance), || {
                let other = values.load(Value::LANE + (distance << self.member_shift));
                values.store(Value::LANE, combine(values.load(Value::LANE), other));
            });
            barrier();
            half.set(distance >> 1);
        };
        repeat_while(|| half.get().gt(0), halve);
        values.load(Value::LANE - (member << self.member_shift))
    }

    /// Folds the values of the members up to this one, in order.
    pub fn running_total(self, own: Value, combine: impl Fn(Value, Value) -> Value) -> Value {
        let (values, total, reach) = (shared(own.ty, LANES), Variable::new(own), Variable::new(1.into()));
        let double = || {
            let distance = reach.get();
            values.store(Value::LANE, total.get());
            barrier();
            when(distance.le(self.member()), || {
                total.set(combine(values.load(Value::LANE - (distance << self.member_shift)), total.get()));
            });
            barrier();
            reach.set(distance << 1);
        };
        repeat_while(|| reach.get().lt(self.size), double);
        total.get()
    }
}
