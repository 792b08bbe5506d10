"""Matching networks (Vinyals et al. 2016): a query attends to every example, and sums their labels."""

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from episodes.settings import Settings
from fewshot_sp.heads import Classify, Support
from fewshot_sp.heads.prototype import cosine
from fewshot_sp.methods.method import Method, Setup


class MatchingNet(Method):
    class Options(Settings):
        context_steps: NonNegativeInt = 0  # Of the full context embeddings. 0 leaves them out.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.options.context_steps:
            width = setup.network.width
            self.support_lstm = nn.LSTM(width, width, batch_first=True, bidirectional=True)
            self.query_lstm = nn.LSTMCell(2 * width, width)

    def fit(self, support: Support) -> Classify:
        examples, padding = support.features, support.labels < 0
        if self.options.context_steps:
            examples = self.support_in_context(examples, padding)

        def classify(query: Tensor) -> Tensor:
            scores = cosine(examples, self.query_in_context(query, examples, padding))
            attention = _attention(scores / self.setup.settings.temperature, padding)
            return (attention @ support.members.mT).clamp(min=1e-30).log()

        return classify

    def support_in_context(self, examples: Tensor, padding: Tensor) -> Tensor:
        order = padding.int().argsort(dim=1, stable=True)[..., None]  # The LSTM needs the padding last.
        packed = pack_padded_sequence(
            examples.take_along_dim(order, dim=1), (~padding).sum(dim=1).cpu(), True, enforce_sorted=False
        )
        states, _ = pad_packed_sequence(self.support_lstm(packed)[0], True, total_length=examples.shape[1])
        return examples + states.unflatten(2, (2, -1)).sum(dim=2).take_along_dim(order.argsort(dim=1), dim=1)

    def query_in_context(self, query: Tensor, examples: Tensor, padding: Tensor) -> Tensor:
        """The LSTM's cell is written out, since two thirds of its products need not be made at each step."""
        if not self.options.context_steps:
            return query
        lstm, state, cell = self.query_lstm, query, torch.zeros_like(query)
        for_query, for_read = lstm.weight_ih.T.chunk(2)
        from_query, from_examples = query @ for_query + lstm.bias_ih + lstm.bias_hh, examples @ for_read
        for _ in range(self.options.context_steps):
            gates = from_query.baddbmm(_attention(state @ examples.mT, padding), from_examples)
            admit, keep, new, reveal = (gates + state @ lstm.weight_hh.T).chunk(4, dim=2)
            cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
            state = query + reveal.sigmoid() * cell.tanh()
        return state


def _attention(scores: Tensor, padding: Tensor) -> Tensor:
    return scores.masked_fill(padding[:, None], -torch.inf).softmax(dim=2)
