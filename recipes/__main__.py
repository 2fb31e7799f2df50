import sys

if __name__ == "__main__":
    try:
        from batching.recipes.commands import main
    except ModuleNotFoundError as error:
        sys.exit(f'recipes: error: {error.name} is not installed: pip install ".[torch,recipes]"')
    sys.exit(main())
