"""The parts that a setting can name. `--help` and the errors list their choices from here."""

from episodes.registry import Registry

PHOTO_BACKBONE = "google/siglip2-base-patch16-224"  # The default of `fsp predict`.

BACKBONES = Registry(
    "backbone",
    {
        "visformer-tiny": "fewshot_sp.models.visformer:Visformer",
        "visformer-tiny-84": "fewshot_sp.models.visformer:Visformer",
        "visformer-small": "fewshot_sp.models.visformer:Visformer",
        "visformer-mini": "fewshot_sp.models.visformer:Visformer",
        "visformer-micro": "fewshot_sp.models.visformer:Visformer",
        "visformer-conv": "fewshot_sp.models.visformer:Visformer",
        "visformer-conv-wide": "fewshot_sp.models.visformer:Visformer",
        "resnet-12": "fewshot_sp.models.convnets:ResNet12",
        "conv-4": "fewshot_sp.models.convnets:Conv4",
    },
    others=("a Hugging Face id or folder", "a timm model", "open_clip:ARCHITECTURE/WEIGHTS"),
)

TEXT_SOURCES = Registry(
    "text encoder",
    {
        "clip": "fewshot_sp.text.encoders:Clip",
        "siglip": "fewshot_sp.text.encoders:Siglip",
        "sbert": "fewshot_sp.text.encoders:Sbert",
        "glove": "fewshot_sp.text.glove:Glove",
        "cpkp": "fewshot_sp.text.knowledge:KnowledgeText",
    },
    others=("none", "FILE.npz"),
)

HEADS = Registry(
    "head",
    {
        "names": "fewshot_sp.heads.names:Names",
        "aligned": "fewshot_sp.heads.aligned:Aligned",
        "prototype": "fewshot_sp.heads.prototype:Prototype",
        "euclidean": "fewshot_sp.heads.prototype:Euclidean",
        "simpleshot": "fewshot_sp.heads.prototype:SimpleShot",
        "whitened": "fewshot_sp.heads.prototype:Whitened",
        "logistic": "fewshot_sp.heads.linear:Logistic",
        "ridge": "fewshot_sp.heads.linear:Ridge",
        "tip-adapter": "fewshot_sp.heads.adapters:TipAdapter",
        "prolip": "fewshot_sp.heads.adapters:ProLIP",
    },
    others=("method",),
)

METHODS = Registry(
    "method",
    {
        "semantic-prompt": "fewshot_sp.methods.semantic_prompt:SemanticPrompt",
        "protonet": "fewshot_sp.methods.protonet:ProtoNet",
        "meta-baseline": "fewshot_sp.methods.meta_baseline:MetaBaseline",
        "matching-net": "fewshot_sp.methods.matching_net:MatchingNet",
        "relation-net": "fewshot_sp.methods.relation_net:RelationNet",
        "maml": "fewshot_sp.methods.maml:Maml",
        "anil": "fewshot_sp.methods.anil:Anil",
        "r2d2": "fewshot_sp.methods.r2d2:R2D2",
        "baseline++": "fewshot_sp.methods.baseline_plus_plus:BaselinePlusPlus",
        "feat": "fewshot_sp.methods.feat:Feat",
        "frn": "fewshot_sp.methods.frn:Frn",
        "deepbdc": "fewshot_sp.methods.deepbdc:DeepBdc",
        "am3": "fewshot_sp.methods.am3:Am3",
        "semfew": "fewshot_sp.methods.semfew:SemFew",
    },
)
# Their papers use no pre-training. Without a run to start from, they take ProtoNet's recipe.
FROM_SCRATCH = ("matching-net", "relation-net", "maml", "anil", "r2d2", "baseline++", "am3")

# The settings whose value may be `package:Name`.
PLUGIN_SETTINGS = (
    "data.layout",
    "model.backbone",
    "text.encoder",
    "metatrain.method",
    "validation.head",
    "test.head",
    "tune.backbone",
    "tune.method",
)
