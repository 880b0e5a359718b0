# The core of SPEC.md, played without a screen. The Tester covers the rest.
extends SceneTree

const RULES = ["moves", "cannot_turn_back", "grows", "dies_at_the_wall", "dies_on_itself"]


# Godot goes on after a script error and would exit 0, so only a full pass clears the status.
func _initialize():
	OS.exit_code = 1


func _idle(_delta):
	quit()
	var game = load("res://Main.tscn").instance()
	root.add_child(game)
	if not game.has_method("restart"):
		print("FAILED: the game has no restart()")
		return true
	var held = 0
	for rule in RULES:
		game.restart()
		game.food = Vector2(0, 0)
		var holds = call(rule, game)
		print("ok: " if holds else "FAILED: ", rule)
		held += 1 if holds else 0
	OS.exit_code = 0 if held == RULES.size() else 1
	return true


func moves(game):
	game.turn(Vector2.UP)
	game.step()
	return game.snake == [Vector2(5, 6), Vector2(5, 7), Vector2(4, 7)]


func cannot_turn_back(game):
	game.turn(Vector2.LEFT)
	game.step()
	return game.snake[0] == Vector2(6, 7) and not game.over


func grows(game):
	game.food = Vector2(6, 7)
	game.step()
	return game.score == 1 and game.snake.size() == 4 and not game.food in game.snake


func dies_at_the_wall(game):
	for _step in 14:
		game.step()
	var alive_at_the_edge = not game.over
	game.step()
	return alive_at_the_edge and game.over and game.snake[0] == Vector2(19, 7)


func dies_on_itself(game):
	game.snake = [Vector2(5, 7), Vector2(4, 7), Vector2(4, 6), Vector2(5, 6), Vector2(6, 6)]
	game.turn(Vector2.UP)
	game.step()
	return game.over
