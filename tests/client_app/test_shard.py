"""The digests by which a resumed run notices that a node's data has changed."""

from flwr.app import Context, RecordDict

from absa_fl.federation.components import Components
from absa_fl.tasks.encoding import Featurizer
from client_app.node import OwnedNode
from client_app.shard import fingerprint_of_examples


def test_a_finders_fingerprint_covers_its_categories(encoder, tmp_path):
    def fingerprint(category):
        rows = "".join(f"The soup {n} is hot,soup,positive,{category}\n" for n in range(20))
        (file := tmp_path / "site.csv").write_text(f"text,aspect,polarity,category\n{rows}")
        context = Context(0, 0, {"data": str(file)}, RecordDict(), {})
        node = OwnedNode(context, Components())
        node.take_task(find_aspects=True)
        shard = node.encode(Featurizer((encoder / "tokenizer.json").read_text(), [], 64))
        return fingerprint_of_examples(node.state, shard, b"a secret")

    assert len({*map(fingerprint, ("food", "price", "food"))}) == 2
