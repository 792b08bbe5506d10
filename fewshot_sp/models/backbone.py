"""What a `Network` asks of a backbone."""

from collections.abc import Callable

from torch import Tensor, nn

from episodes.settings import Preprocessing, Settings


class VitShape(Settings):
    """Arguments of timm's VisionTransformer."""

    patch_size: int
    embed_dim: int
    depth: int
    num_heads: int
    mlp_ratio: float
    num_classes: int  # The width of CLIP's projection, which is timm's head.
    pre_norm: bool
    init_values: float | None
    act_layer: str
    epsilon: float
    class_token: bool = True
    global_pool: str = "token"  # SigLIP pools by attention, which timm calls "map".


class Blueprint(Settings):
    """Rebuilds a pretrained backbone without its hub, so that what is stored with it opens anywhere."""

    architecture: str | VitShape  # A timm model's name, or a vision transformer's shape.
    preprocessing: Preprocessing
    temperature: float | None = None  # Known only where a text encoder shares the space,
    bias: float = 0  # whose logit is the cosine over the temperature, plus this.
    outside_data: bool = True  # False for an architecture that came without weights.


class Backbone(nn.Module):
    """Built from `ModelSettings`. A subclass sets the attributes that have no default here."""

    layers: nn.Sequential  # Images → tokens (batch, n, width) or maps (batch, width, height, width).
    entries: dict[str, tuple[int, int]]  # Where a prompt can enter: a layer's index, and its input's width.
    default_entry: str | None = None  # None means the last.
    width: int
    preprocessing: Preprocessing
    patches: int | None = None  # How many tokens an image ends as; None if a prompt cannot be a token.
    leading_tokens = 0  # Of those, the class token and registers, which come first.
    middle_layers: tuple[tuple[int, int], ...] = ()  # Layers whose output heads may read: index and width.
    blueprint: Blueprint | None = None  # Only backbones from another library have one.

    @property
    def outside_data(self) -> bool:
        """Whether it came with weights that were trained elsewhere."""
        return bool(self.blueprint and self.blueprint.outside_data)

    def pool(self, tokens: Tensor) -> Tensor:
        """The last layer's output → (batch, width)."""
        return tokens.mean(dim=1 if tokens.ndim == 3 else (2, 3))

    def patch_tokens(self, tokens: Tensor) -> Tensor:
        """A layer's output → (batch, patches, width)."""
        return tokens[:, self.leading_tokens : self.patches] if tokens.ndim == 3 else tokens.flatten(2).mT

    def metadata(self) -> dict[str, str]:
        """What travels with its weights."""
        parts = {"preprocessing": self.preprocessing, "blueprint": self.blueprint}
        return {name: part.model_dump_json() for name, part in parts.items() if part}


def read_blueprint(metadata: dict[str, str]) -> Blueprint | None:
    return Blueprint.model_validate_json(metadata["blueprint"]) if "blueprint" in metadata else None


class Call(nn.Module):
    """A step that belongs to another module, as a layer."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs)
