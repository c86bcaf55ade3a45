"""The four models, with random weights and inputs, and the sizes that they are given."""

import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from messages import Sizes
from torch import Tensor
from torchvision.models import resnet50
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    BertConfig,
    GenerationConfig,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
)

DEVICE = "cuda"
SEED = 0

Shape = tuple[int, int]  # the batch, and the tokens or an image's side


class Workload(ABC):
    batches: Sequence[int]
    lengths: Sequence[int]
    steps: int

    @classmethod
    def shapes(cls, sizes: Sizes) -> list[Shape]:
        """Draws one shape from each band of size, so that even a short pass spans the range."""
        every = sorted(itertools.product(cls.batches, cls.lengths), key=math.prod, reverse=True)
        if sizes == "largest":
            return every[:1]
        draw = random.Random(SEED)
        bands = 2 * cls.steps
        edges = [len(every) * band // bands for band in range(bands + 1)]
        drawn = [draw.choice(every[low:high]) for low, high in itertools.pairwise(edges)]
        return draw.sample(drawn[::2] if sizes == "usual" else drawn[1::2], cls.steps)

    @abstractmethod
    def run(self, shapes: Sequence[Shape]) -> list[Tensor]:
        """Issues a step for each shape, and returns small tensors that depend on all the work."""

    def trained(self) -> Iterable[Tensor]:
        return ()


class Training(Workload):
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer

    @abstractmethod
    def loss(self, batch: int, length: int) -> Tensor: ...

    def run(self, shapes: Sequence[Shape]) -> list[Tensor]:
        losses = []
        for shape in shapes:
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = self.loss(*shape)
            torch.autograd.backward(loss)
            self.optimizer.step()
            self.optimizer.zero_grad()
            losses.append(loss.detach())
        return losses

    def trained(self) -> Iterable[Tensor]:
        return list(self.model.state_dict().values())


class Gpt2(Training):
    batches = (4,)
    lengths = range(128, 1025, 8)
    steps = 8

    def __init__(self) -> None:
        # GPT-2's own activation, as one kernel.
        self.config = GPT2Config(activation_function="gelu_pytorch_tanh", use_cache=False)
        self.model = GPT2LMHeadModel(self.config).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)

    def loss(self, batch: int, length: int) -> Tensor:
        tokens = torch.randint(self.config.vocab_size, (batch, length), device=DEVICE)
        loss: Tensor = self.model(input_ids=tokens, labels=tokens).loss
        return loss


class Resnet(Training):
    batches = (64,)
    lengths = range(128, 321, 16)
    steps = 6
    classes = 1000

    def __init__(self) -> None:
        self.model = resnet50(num_classes=self.classes).to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)

    def loss(self, batch: int, length: int) -> Tensor:
        images = torch.randn(batch, length, length, 3, device=DEVICE).permute(0, 3, 1, 2)
        labels = torch.randint(self.classes, (batch,), device=DEVICE)
        return F.cross_entropy(self.model(images), labels)


class Llama(Workload):
    batches = range(4, 25, 4)
    lengths = range(128, 1025, 8)
    steps = 4
    new_tokens = 32

    def __init__(self) -> None:
        # The widths of Llama 2 7B. With no token for the end, every reply has the same length.
        self.config = LlamaConfig(num_hidden_layers=4, eos_token_id=None)
        self.model = AutoModelForCausalLM.from_config(self.config, dtype=torch.bfloat16).eval()
        self.generation = GenerationConfig(
            max_new_tokens=self.new_tokens, do_sample=False, return_dict_in_generate=True
        )

    def run(self, shapes: Sequence[Shape]) -> list[Tensor]:
        return [tensor for shape in shapes for tensor in self.generate(shape)]

    def generate(self, shape: Shape) -> tuple[Tensor, Tensor]:
        prompts = torch.randint(self.config.vocab_size, shape, device=DEVICE)
        reply = self.model.generate(
            prompts, attention_mask=torch.ones_like(prompts), generation_config=self.generation
        )
        # The choice of a token would hide a small error. The cache's newest values show it.
        return reply.sequences, reply.past_key_values.layers[-1].values[:, :, -1].clone()


class Bert(Workload):
    batches = range(16, 257, 16)
    lengths = range(64, 513, 8)
    steps = 16

    def __init__(self) -> None:
        self.config = BertConfig()
        self.model = AutoModel.from_config(self.config, dtype=torch.bfloat16).eval()
        self.streams = [torch.cuda.Stream() for _ in range(4)]

    def run(self, shapes: Sequence[Shape]) -> list[Tensor]:
        outputs = []
        main = torch.cuda.current_stream()
        for stream in self.streams:
            stream.wait_stream(main)
        for shape, stream in zip(shapes, itertools.cycle(self.streams)):
            with torch.cuda.stream(stream), torch.inference_mode():
                tokens = torch.randint(self.config.vocab_size, shape, device=DEVICE)
                # No mask: transformers would read it on the host, which waits for the stream.
                outputs.append(self.model(input_ids=tokens).pooler_output)
        for stream in self.streams:
            main.wait_stream(stream)
        return outputs


WORKLOADS: dict[str, type[Workload]] = {
    "gpt2": Gpt2,
    "llama": Llama,
    "resnet": Resnet,
    "bert": Bert,
}


def build(name: str) -> Workload:
    torch.manual_seed(SEED)
    with torch.device(DEVICE):
        return WORKLOADS[name]()
