"""Making room for one unit at the cost of others: the greedy plan, and the solver's."""
