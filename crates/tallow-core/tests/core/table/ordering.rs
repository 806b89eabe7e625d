use tallow::keep;

rows! {
    "cumsum" => |x| (x.cumsum(0), x.cumsum(-1)),
    "cumprod" => |x| (x.cumprod(0), x.cumprod(-1)),
    "cummax" => |x| (x.cummax(0), x.cummax(-1), x.cummin(-1)),
    "logcumsumexp" => |x| (x.logcumsumexp(0), x.logcumsumexp(-1)),
    "diff" => |x| (x.diff(1, 0), x.diff(2, -1), x.diff(9, -1)),
    "count_nonzero" => |x| (x.count_nonzero(-1), x.count_nonzero(..)),
    "sort" => |x| (x.sort(-1), x.argsort(0), x.sort_descending(0), x.argsort_descending(-1)),
    "topk" => |x| (x.topk(2, -1), x.topk(0, 0)),
    "partition" => |x| (x.partition(2, -1).get(-1, 2), x.argpartition(-1, 0).get(0, -1)),
    "median" => |x| (x.median(-1), x.median(keep(0)), x.median(..)),
    "searchsorted" => |sorted, values| (sorted.searchsorted(values), sorted.searchsorted_right(values)),
}
