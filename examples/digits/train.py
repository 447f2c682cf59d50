"""Teach a small neural network to recognize the handwritten digits that come with scikit-learn."""

import argparse

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=0.01)
    args = parser.parse_args()

    pixels, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(pixels / 16, labels, random_state=0)
    model = MLPClassifier(hidden_layer_sizes=(64,), learning_rate_init=args.lr, random_state=0)
    for epoch in range(1, args.epochs + 1):
        model.partial_fit(train_x, train_y, classes=range(10))
        print(f"epoch={epoch} loss={model.loss_:.4f} test_accuracy={model.score(test_x, test_y):.3f}")

    joblib.dump(model, "model.joblib")
    print("saved model.joblib")


if __name__ == "__main__":
    main()
