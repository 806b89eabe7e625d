# frozen_string_literal: true

module Tallow
  # In an index, all the axes that aren't mentioned.
  ELLIPSIS = :"..."

  # Indexing, by NumPy's rules with Ruby's ranges.
  class Tensor
    # An item is an integer, a range, a stepped range, nil for a new axis, ELLIPSIS, or positions as an array or a
    # tensor.
    #
    #   x[-1, 1..]   x[(0..).step(2)]   x[(-1..).step(-1)]   x[ELLIPSIS, 0]   x[[2, 0]]
    def [](*index)
      view = Native.slice(self, index.map { |item| slice_item(positions?(item) ? (0..) : item) })
      lists = index.select { |item| positions?(item) }
      lists.empty? ? view : view.index(lists, axis: axes_of_positions(index))
    end
    alias slice []

    # A copy with +values+ where #[] would read: <tt>x.slice_assign([0, 1..], 9)</tt>.
    def slice_assign(index, values)
      Native.slice_assign(self, (index.is_a?(Array) ? index : [index]).map { |item| slice_item(item) }, values)
    end

    private

    def positions?(item) = item.is_a?(Tensor) || item.is_a?(Array)

    def slice_item(item)
      case item
      when Integer, nil, ELLIPSIS then item
      when Range then [item.begin, item.end, !item.exclude_end?, 1]
      when Enumerator::ArithmeticSequence then [item.begin, item.end, !item.exclude_end?, item.step]
      else raise TypeError, "a tensor can't be indexed by #{item.class}"
      end
    end

    # Integers have dropped their axes, and the axes after an ellipsis count from the end.
    def axes_of_positions(index)
      kept = index.grep_v(Integer)
      gap = kept.index { |item| item.equal?(ELLIPSIS) } || kept.length
      kept.each_index.filter_map { |place| (place < gap ? place : place - kept.length) if positions?(kept[place]) }
    end
  end
end
